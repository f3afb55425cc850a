#include "workspace/sync/sync.h"

#include "base/clock.h"
#include "base/fd.h"
#include "proto/tree_messages.h"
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

static int take_guard(struct sync *sync, struct span *guards)
{
    struct tree_guard guard;
    struct sync_node *node;
    int r = tree_guard_get(guards, &guard) < 0 ? -EINVAL
                                               : sync_state_path(&sync->state, &sync->state.root, guard.path, &node);

    /* A path that lies too deep needs no guard, as it is not copied at all. */
    if (r < 0)
        return r == -ELOOP ? 0 : r;
    if (guard.kind == SYNC_GUARD_SHOW || guard.stand_in.len)
        sync_node_want(node);
    if (guard.kind == SYNC_GUARD_HIDE)
        node->stand_in = guard.stand_in;
    node->is_shown |= guard.kind == SYNC_GUARD_SHOW;
    node->is_hidden |= guard.kind == SYNC_GUARD_HIDE;
    node->is_guarded |= guard.kind == SYNC_GUARD_HIDE || guard.kind == SYNC_GUARD_PROTECT;
    for (; node && guard.kind != SYNC_GUARD_SHOW; node = node->parent)
        node->is_pinned = true;
    return 0;
}

static int open_sync(struct sync *sync, const struct tree_task *task, struct error *error)
{
    int r = sync_state_load(&sync->state, sync->folder_fd);

    sync->flags = task->flags;
    span_copy(span_of(task->name), sync->name, sizeof(sync->name));
    span_copy(span_of(task->workspace), sync->workspace, sizeof(sync->workspace));
    if (strv_add_all(&sync->spec.caller, &task->caller) < 0)
        return error_memory(error);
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
    r = 0;
    for (struct span guards = task->guards; guards.len && r == 0;)
        r = take_guard(sync, &guards);
    return r < 0 ? sync_fail(r, error) : 0;
}

static void give_result(struct sync *sync, struct tree_result *result)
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
    result->notices = sync->notices;
    result->warnings = sync->warnings;
    sync->notices = sync->warnings = (struct strv){ 0 };
}

static bool has_left_work(const struct sync_node *node)
{
    for (size_t i = 0; i < node->count; i++)
        if (has_left_work(node->children[i]))
            return true;
    return node->has_failed || node->is_unlisted;
}

int sync_run(struct tree_request *request, struct error *error)
{
    AUTO(sync_free)
    struct sync sync = {
        .folder_fd = request->task.folder_fd,
        .workspace_fd = request->task.workspace_fd,
        .io = { .in_fd = request->task.input_fd,
                .out_fd = request->task.output_fd,
                .cancel_fd = request->cancel_fd,
                .patience_ms = SYNC_PATIENCE_MS,
                .deadline_ms = clock_now_ms() + SYNC_MAX_MS,
                .max_bytes = (uint64_t)REVIEW_MAX_TOTAL_GIB << 30 },
    };
    int r, saved = 0;

    if ((r = open_sync(&sync, &request->task, error)) == 0 && (r = sync_scan_local(&sync, error)) == 0 &&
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
    give_result(&sync, &request->result);
    return r;
}
