#include "workspace/sync/sync.h"

#include "base/clock.h"
#include "base/fd.h"
#include "proto/helper_requests.h"
#include "workspace/review/review.h"
#include "workspace/sync/pull.h"
#include "workspace/sync/push.h"
#include "workspace/sync/scan.h"

#include <sys/socket.h>

static void sync_free(struct sync *sync)
{
    sync_state_free(&sync->state);
    frame_io_free(&sync->io);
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
    struct sync_node *node;
    int r = body->failed ? -EINVAL : sync_state_path(&sync->state, &sync->state.root, path, &node);

    /* A path that lies too deep needs no guard, as it is not copied at all. */
    if (r < 0)
        return r == -ELOOP ? 0 : r;
    if (kind == SYNC_GUARD_SHOW || content.len)
        sync_node_want(node);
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
    int r = sync_state_load(&sync->state, sync->folder_fd);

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
        sync_state_free(&sync->state);
        sync->is_first = true;
        sync->flags |= SYNC_RESET;
    }
    /* A new sandbox hides only what it is asked to now. */
    if (sync->flags & SYNC_RESET)
        sync->state.hidden_count = 0;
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
        [REASON_WAS_HIDDEN] = { "not copied either way:",
                                ", which was hidden earlier; to share it, put a copy in its place" },
        [REASON_UNREADABLE] = { "not copied:", ", which could not be read" },
        [REASON_DEEP] = { "not copied whole:", ", which is nested too deeply" },
        [REASON_LARGE] = { "left out", ": too large to bring back" },
        [REASON_READ_ONLY] = { "left out", ": in a folder that you cannot write to" },
        [REASON_HELD] = { "not deleted:", "; deletions wait until what cannot come back is removed or ignored" },
    };

    for (enum sync_reason reason = 0; reason < REASON_COUNT; reason++) {
        struct path_list *mention = &sync->mentions[reason];

        if (mention->count)
            strv_printf(reason == REASON_IGNORED ? &sync->notices : &sync->warnings, "%s %s%s", texts[reason][0],
                        path_list_end(mention), texts[reason][1]);
    }
    wire_put_strv(answer, &sync->notices);
    wire_put_strv(answer, &sync->warnings);
}

static bool has_left_work(const struct sync_node *node)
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
        .io = { .in_fd = request->fds[2],
                .out_fd = request->fds[3],
                .cancel_fd = request->cancel_fd,
                .patience_ms = SYNC_PATIENCE_MS,
                .deadline_ms = clock_now_ms() + SYNC_MAX_MS,
                .max_bytes = (uint64_t)REVIEW_MAX_TOTAL_GIB << 30 },
    };
    int r, saved = 0;

    if ((r = open_sync(&sync, &request->body, error)) == 0 && (r = sync_scan_local(&sync, error)) == 0 &&
        (r = sync_scan_remote(&sync, error)) == 0) {
        r = (sync.flags & SYNC_PULL ? sync_pull : sync_push)(&sync, error);
        /* Saved after a failure too, for the files that were copied. But a first copy counts only once it is whole. */
        saved = r == 0 || !sync.is_first ? sync_state_save(&sync.state, sync.folder_fd) : 0;
    }
    /* Otherwise the next sync would take the unread answers for its own. */
    if (sync.is_out_of_step) {
        shutdown(sync.io.in_fd, SHUT_RD);
        shutdown(sync.io.out_fd, SHUT_WR);
    }
    if (r == 0 && saved < 0)
        return error_set(error, saved, "record what was copied; free some space in the store");
    if (r == 0 && (sync.flags & SYNC_LAST) && !has_left_work(&sync.state.root))
        unlinkat(sync.folder_fd, FOLDER_UNFETCHED, 0);
    put_answer(&sync, &request->answer);
    return r;
}
