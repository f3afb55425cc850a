#include "workspace/sync/sync.h"

#include "base/clock.h"
#include "base/fd.h"
#include "workspace/review/review.h"
#include "workspace/sync/hold.h"
#include "workspace/sync/pull.h"
#include "workspace/sync/push.h"
#include "workspace/sync/scan.h"
#include "workspace/sync/server.h"

#include <sys/socket.h>

static void sync_free(struct sync *sync)
{
    undo_log_close(sync->undo);
    held_close(sync->held);
    judge_free(sync->judge);
    value_mask_free(sync->values);
    path_rules_free(&sync->rules);
    sync_state_free(&sync->state);
    frame_io_free(&sync->io);
    flush_free(&sync->layer_folders);
    while (sync->outer_count)
        buf_free(&sync->outer_rules[--sync->outer_count].text);
    free(sync->outer_rules);
    free(sync->batch);
    for (size_t i = 0; i < REASON_COUNT; i++)
        path_list_free(&sync->mentions[i]);
}

static void take_warning(void *context, const char *warning)
{
    strv_add(&((struct sync *)context)->result->warnings, span_of(warning));
}

static int take_settings(struct sync *sync, struct error *error)
{
    const struct tree_task *task = sync->task;
    struct reader reader = reader_of(task->settings);
    AUTO_STRV struct strv readable = { 0 };
    int r = 0;

    path_rules_get(&reader, &sync->rules);
    if (!(sync->flags & SYNC_PULL))
        sync->values = value_mask_get(&reader);
    if (reader.failed)
        return error_refuse(error, "cannot take the secrets that a copy must not have; raise 'ulimit -l'");
    if (task->record_fd >= 0)
        r = held_open(task->record_fd, task->workspace, &sync->held);
    if (r == 0 && task->record_fd >= 0 && !(sync->flags & SYNC_APART))
        r = undo_log_open(task->record_fd, take_warning, sync, &sync->undo);
    if (r < 0)
        return error_set(error, r, "open the run's record");
    if ((sync->flags & SYNC_PULL) && !sync->held)
        return error_set(error, -EPROTO, "read the request");
    return judge_open(&sync->rules, &readable, &sync->judge, error);
}

/* A new guest has made nothing and has nothing held. */
static void forget_guest(struct sync_node *node)
{
    node->is_stale |= node->is_held;
    node->is_held = false;
    if (node->given == GIVEN_OWN)
        node->given = GIVEN_UNJUDGED;
    for (size_t i = 0; i < node->count; i++)
        forget_guest(node->children[i]);
}

static int open_sync(struct sync *sync, struct error *error)
{
    int r = sync_state_load(&sync->state, sync->task->folder_fd);

    if (r < 0 && ((sync->flags & SYNC_PULL) || (r != -ENOENT && !(sync->flags & SYNC_RESET))))
        return error_set(error, r,
                         "read the record of the workspace's copy; take your work out with 'hushbox cp', and create "
                         "the sandbox again");
    if (r < 0) {
        sync_state_free(&sync->state);
        sync->is_first = true;
        sync->flags |= SYNC_RESET;
    }
    /* A new sandbox forgets the files that earlier ones hid, and hides only what the judge says now. */
    if (sync->flags & SYNC_RESET) {
        sync->state.hidden_count = 0;
        forget_guest(&sync->state.root);
    }
    return take_settings(sync, error);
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
        .task = &request->task,
        .result = &request->result,
        .flags = request->task.flags,
        .io = { .in_fd = request->task.input_fd,
                .out_fd = request->task.output_fd,
                .cancel_fd = request->cancel_fd,
                .patience_ms = SYNC_PATIENCE_MS,
                .deadline_ms = clock_now_ms() + SYNC_MAX_MS,
                .max_bytes = (uint64_t)REVIEW_MAX_TOTAL_GIB << 30 },
    };
    int r, saved = 0;

    if ((r = open_sync(&sync, error)) == 0 && (r = sync_scan_local(&sync, error)) == 0 &&
        (r = sync_scan_remote(&sync, error)) == 0 && (r = sync_release_held(&sync, error)) == 0) {
        r = (sync.flags & SYNC_PULL ? sync_pull : sync_push)(&sync, error);
        /* Saved after a failure too, for the files that were copied. But a first copy counts only once it is whole. */
        saved = r == 0 || !sync.is_first ? sync_state_save(&sync.state, request->task.folder_fd) : 0;
    }
    /* Shut the connection down, or the next sync would take the unread answers for its own. */
    if (sync.is_out_of_step) {
        shutdown(sync.io.in_fd, SHUT_RD);
        shutdown(sync.io.out_fd, SHUT_WR);
    }
    if (r == 0 && saved < 0)
        return error_set(error, saved, "record what was copied; free some space in the store");
    if (r == 0 && (sync.flags & SYNC_LAST) && !has_left_work(&sync.state.root))
        unlinkat(request->task.folder_fd, FOLDER_UNFETCHED, 0);
    sync_report_mentions(&sync);
    return r;
}

int sync_run_server(struct tree_request *request, struct error *error)
{
    const struct tree_task *task = &request->task;
    int r = tree_reach_workspace(request, error);

    if (r < 0)
        return r;
    r = task->flags & SYNC_APART ? sync_serve_in_place(task->workspace_fd, task->input_fd)
                                 : sync_serve(task->workspace_fd, task->input_fd, task->input_fd);
    return r < 0 ? error_set(error, r, "keep the private copy") : 0;
}
