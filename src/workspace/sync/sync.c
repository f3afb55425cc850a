/* One request to sync, from the reading of the ledger to its saving. */
#include "workspace/sync/sync.h"

#include "base/clock.h"
#include "base/fd.h"
#include "proto/helper_requests.h"
#include "workspace/review/review.h"

#include <sys/socket.h>

int sync_ask(struct sync *sync, enum sync_frame type, struct node *node)
{
    if (!array_append(&sync->batch, &sync->batch_count, sizeof(struct node *)))
        return -ENOMEM;
    sync->batch[sync->batch_count - 1] = node;
    sync->is_out_of_step = true;
    return sync_path_put(&sync->frame_io, type, node_path(node).text);
}

int sync_go(struct sync *sync, int (*take)(struct sync *sync, struct node *node, void *context), void *context)
{
    int r = 0;

    if (sync->batch_count && (r = sync_path_put(&sync->frame_io, SYNC_FRAME_GO, "")) == 0)
        r = frame_io_flush(&sync->frame_io);
    for (size_t i = 0; i < sync->batch_count && r == 0; i++)
        r = clock_is_due(sync->frame_io.deadline_ms) ? -ETIMEDOUT : take(sync, sync->batch[i], context);
    sync->batch_count = 0;
    sync->is_out_of_step = r < 0;
    return r;
}

void sync_mention(struct sync *sync, enum reason reason, const struct node *node)
{
    path_list_add(&sync->mentions[reason], node->parent ? node_path(node).text : ".");
}

int sync_fail(int code, struct error *error)
{
    if (code == -E2BIG || code == -EFBIG)
        return error_report(error, code,
                            "the workspace or its copy is past the limits of %d paths, %d in one folder, or %d GiB of "
                            "changes; name what need not be copied in .gitignore",
                            SYNC_STATE_MAX_NODES, SYNC_STATE_MAX_CHILDREN, REVIEW_MAX_TOTAL_GIB);
    if (code == -EPROTO)
        return error_report(error, code, "the other machine sent nonsense about the workspace; check hushbox there");
    if (code == -ETIMEDOUT)
        return error_report(error, code,
                            "copying the workspace stalled for %d s, or took %d minutes; check the connection, or "
                            "name what need not be copied in .gitignore",
                            SYNC_PATIENCE_MS / 1000, SYNC_MAX_MS / 60000);
    return error_set(error, code, "copy the workspace%s", code == -EPIPE ? "; start the sandbox again" : "");
}

static void sync_free(struct sync *sync)
{
    sync_state_free(&sync->sync_state);
    frame_io_free(&sync->frame_io);
    flush_free(&sync->layer_folders);
    strv_free(&sync->spec.caller);
    while (sync->outer_count)
        buf_free(&sync->outer_rules[--sync->outer_count].text);
    free(sync->outer_rules);
    free(sync->batch);
    for (size_t i = 0; i < REASON_COUNT; i++)
        path_list_free(&sync->mentions[i]);
    strv_free(&sync->notices);
    strv_free(&sync->warnings);
}

static int take_guard(struct sync *sync, struct reader *body)
{
    enum sync_guard kind = wire_get_u8(body);
    struct span path = wire_get_blob(body), content = wire_get_blob(body);
    struct node *node;
    int r = body->failed ? -EINVAL : sync_state_path(&sync->sync_state, &sync->sync_state.root, path, &node);

    /* What lies too deep is not copied at all. */
    if (r < 0)
        return r == -ELOOP ? 0 : r;
    if (kind == SYNC_GUARD_SHOW || content.len)
        node_want(node);
    if (kind == SYNC_GUARD_HIDE)
        node->stand_in = content;
    node->is_shown |= kind == SYNC_GUARD_SHOW;
    node->is_hidden |= kind == SYNC_GUARD_HIDE;
    node->is_guarded |= kind == SYNC_GUARD_HIDE || kind == SYNC_GUARD_PROTECT;
    for (; node && kind != SYNC_GUARD_SHOW; node = node->parent)
        node->is_pinned = true;
    return 0;
}

static int open_sync(struct sync *sync, struct reader *body, struct error *error)
{
    int r = sync_state_load(&sync->sync_state, sync->folder_fd);

    sync->flags = wire_get_u32(body);
    wire_get_strv(body, &sync->spec.caller);
    if (!span_copy(wire_get_blob(body), sync->name, sizeof(sync->name)) ||
        !span_copy(wire_get_blob(body), sync->workspace, sizeof(sync->workspace)) || body->failed)
        return error_set(error, -EINVAL, "read the request");
    if (r < 0 && ((sync->flags & SYNC_PULL) || (r != -ENOENT && !(sync->flags & SYNC_RESET))))
        return error_set(error, r,
                         "read the record of the workspace's copy; take your work out with 'hushbox cp', and create "
                         "the sandbox again");
    if (r < 0) {
        sync_state_free(&sync->sync_state);
        sync->is_first = true;
        sync->flags |= SYNC_RESET;
    }
    /* A new sandbox hides what it is asked to. */
    if (sync->flags & SYNC_RESET)
        sync->sync_state.veil_count = 0;
    for (r = 0; body->rest.len && r == 0;)
        r = take_guard(sync, body);
    return r < 0 ? sync_fail(r, error) : 0;
}

static void put_answer(struct sync *sync, struct buf *answer)
{
    static const char *const texts[REASON_COUNT][2] = {
        [REASON_IGNORED] = { "not brought back, as git ignores it:",
                             "; to have a path copied, make it here and add --show PATH" },
        [REASON_GUARDED] = { "left out", ": hidden or protected from the guest" },
        [REASON_VEILED] = { "not copied either way:",
                            ", which was hidden earlier; to share it, put a copy in its place" },
        [REASON_UNREADABLE] = { "not copied:", ", which could not be read" },
        [REASON_DEEP] = { "not copied whole:", ", which is nested too deeply" },
        [REASON_LARGE] = { "left out", ": too large to bring back" },
        [REASON_READ_ONLY] = { "left out", ": in a folder that you cannot write to" },
        [REASON_HELD] = { "not deleted:", "; deletions wait until what cannot come back is removed or ignored" },
    };

    for (enum reason reason = 0; reason < REASON_COUNT; reason++) {
        struct path_list *mention = &sync->mentions[reason];

        if (mention->count)
            strv_printf(reason == REASON_IGNORED ? &sync->notices : &sync->warnings, "%s %s%s", texts[reason][0],
                        path_list_end(mention), texts[reason][1]);
    }
    wire_put_strv(answer, &sync->notices);
    wire_put_strv(answer, &sync->warnings);
}

static bool has_left_work(const struct node *node)
{
    for (size_t i = 0; i < node->count; i++)
        if (has_left_work(node->children[i]))
            return true;
    return node->has_failed || node->is_unlisted;
}

int tree_sync(struct tree_request *request, struct error *error)
{
    AUTO(sync_free)
    struct sync sync = {
        .folder_fd = request->fds[0],
        .workspace_fd = request->fds[1],
        .frame_io = { .in_fd = request->fds[2],
                      .out_fd = request->fds[3],
                      .cancel_fd = request->cancel_fd,
                      .patience_ms = SYNC_PATIENCE_MS,
                      .deadline_ms = clock_now_ms() + SYNC_MAX_MS,
                      .max_bytes = (uint64_t)REVIEW_MAX_TOTAL_GIB << 30 },
    };
    int r, saved = 0;

    if ((r = open_sync(&sync, &request->body, error)) == 0 && (r = sync_look_near(&sync, error)) == 0 &&
        (r = sync_look_far(&sync, error)) == 0) {
        r = (sync.flags & SYNC_PULL ? sync_pull : sync_push)(&sync, error);
        /* After a failure too, for what was done. But a first copy counts only once it is whole. */
        saved = r == 0 || !sync.is_first ? sync_state_save(&sync.sync_state, sync.folder_fd) : 0;
    }
    /* Or the next request would take these answers for its own. */
    if (sync.is_out_of_step) {
        shutdown(sync.frame_io.in_fd, SHUT_RD);
        shutdown(sync.frame_io.out_fd, SHUT_WR);
    }
    if (r == 0 && saved < 0)
        return error_set(error, saved, "record what was copied; free some space in the store");
    if (r == 0 && (sync.flags & SYNC_LAST) && !has_left_work(&sync.sync_state.root))
        unlinkat(sync.folder_fd, FOLDER_UNFETCHED, 0);
    put_answer(&sync, &request->answer);
    return r;
}
