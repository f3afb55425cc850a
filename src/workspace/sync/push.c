/* Sends what has changed here. Unless it is to reset the copy, it leaves alone what has changed there. */
#include "proto/helper_requests.h"
#include "workspace/sync/sync.h"

static bool is_untouched_far(const struct node *node)
{
    if (node->is_skipped)
        return node->is_excluded;
    for (size_t i = 0; i < node->count; i++)
        if (!is_untouched_far(node->children[i]))
            return false;
    return !node_changed_far(node);
}

static bool has_kept_apart(const struct node *node)
{
    for (size_t i = 0; i < node->count; i++)
        if (has_kept_apart(node->children[i]))
            return true;
    return node->differs;
}

static bool is_due(const struct sync *sync, const struct node *node)
{
    bool stays_folder = S_ISDIR(node->near_now.mode) && S_ISDIR(node->far_now.mode);

    if (sync->flags & SYNC_RESET)
        return node_changed_near(node) || node_changed_far(node) || node->differs;
    if (!node_changed_near(node))
        return false;
    /* As through a layer, the guest goes on seeing what it wrote. */
    if ((sync->flags & SYNC_APART) && (stays_folder ? node->differs : has_kept_apart(node)))
        return false;
    return stays_folder || is_untouched_far(node);
}

static int put(struct sync *sync, struct node *node)
{
    int r = sync_ask(sync, SYNC_FRAME_PUT, node);

    if (r < 0)
        return r;
    if (node->is_hidden || S_ISDIR(node->near_now.mode))
        return sync_send_bytes(&sync->frame_io, node->near_now.mode, node->is_hidden ? node->stand_in : SPAN(""));
    if ((r = sync_send_file(&sync->frame_io, sync->workspace_fd, node_path(node).text, NULL)) == EACCES)
        sync_mention(sync, REASON_UNREADABLE, node);
    node->has_failed = r != 0;
    return MIN(r, 0);
}

/* What is ignored stays where the guest made it, so that a build need not start from nothing. */
static int pass_over(struct sync *sync, struct node *node)
{
    bool is_unwanted = node->far.mode || sync->is_first || (sync->flags & SYNC_APART);

    if ((sync->flags & SYNC_RESET) && node->far_now.mode && is_unwanted) {
        node->near_now.mode = 0;
        return sync_ask(sync, SYNC_FRAME_REMOVE, node);
    }
    if (node->is_excluded && node->far.mode)
        node_forget(node);
    return 0;
}

static int push_folder(struct sync *sync, const struct node *folder)
{
    int r = 0;

    for (size_t i = 0; i < folder->count && r == 0; i++) {
        struct node *node = folder->children[i];
        uint32_t far_mode = node->far_now.mode;

        if (node->is_skipped) {
            r = pass_over(sync, node);
            continue;
        }
        if (!node->near_now.mode && !far_mode) {
            node_forget(node);
        } else if (is_due(sync, node)) {
            far_mode = node->near_now.mode;
            r = far_mode ? put(sync, node) : sync_ask(sync, SYNC_FRAME_REMOVE, node);
        }
        if (r == 0 && S_ISDIR(far_mode))
            r = push_folder(sync, node);
    }
    return r;
}

struct refusal {
    const struct node *node;
    int code;
};

static int take_result(struct sync *sync, struct node *node, void *context)
{
    struct refusal *refusal = context;
    struct node_path path = node_path(node);
    struct stamp written;
    int code, r = sync_status_get(&sync->frame_io, &code, &written);

    if (r < 0)
        return r;
    if (code && !node->has_failed && !refusal->node)
        *refusal = (struct refusal){ node, code };
    /* What the far side lacks through no doing of the guest's must not come back as a deletion. */
    if (code || node->has_failed) {
        node->far = node->far_now;
        node->differs = true;
        return 0;
    }
    if (!S_ISDIR(node->near_now.mode))
        node_forget(node);
    if (!node->near_now.mode)
        return 0;
    node->near = node->near_now;
    node->far = written;
    node->differs = node->digest.is_known = false;
    /* If this fails, the stamp decides. */
    if (S_ISREG(node->near.mode) && !node->is_hidden && content_is_index(path.text))
        content_digest(sync->workspace_fd, path.text, &node->near, &node->digest);
    return 0;
}

int sync_push(struct sync *sync, struct error *error)
{
    struct refusal refusal = { 0 };
    int r;

    stamp_await_safe_time(sync->safe_ms);
    if ((r = push_folder(sync, &sync->sync_state.root)) < 0 || (r = sync_go(sync, take_result, &refusal)) < 0)
        return sync_fail(r, error);
    if (refusal.node)
        return error_set(error, -refusal.code,
                         "write %.200s in the workspace's distant copy; check that its disk or volume has room, and "
                         "that the guest's user may write there",
                         node_path(refusal.node).text);
    return 0;
}
