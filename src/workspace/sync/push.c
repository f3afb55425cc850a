#include "workspace/sync/push.h"

#include "proto/tree_messages.h"

static bool is_untouched_remote(const struct sync_node *node)
{
    if (node->is_skipped)
        return node->is_excluded;
    for (size_t i = 0; i < node->count; i++)
        if (!is_untouched_remote(node->children[i]))
            return false;
    return !sync_node_changed_remote(node);
}

static bool has_layer_change(const struct sync_node *node)
{
    for (size_t i = 0; i < node->count; i++)
        if (has_layer_change(node->children[i]))
            return true;
    return node->differs;
}

static bool is_due(const struct sync *sync, const struct sync_node *node)
{
    bool stays_folder = S_ISDIR(node->local_now.mode) && S_ISDIR(node->remote_now.mode);

    if (sync->flags & SYNC_RESET)
        return sync_node_changed_local(node) || sync_node_changed_remote(node) || node->differs;
    if (!sync_node_changed_local(node))
        return false;
    /* As through a layer, the guest goes on seeing what it wrote. */
    if ((sync->flags & SYNC_APART) && (stays_folder ? node->differs : has_layer_change(node)))
        return false;
    return stays_folder || is_untouched_remote(node);
}

static int put(struct sync *sync, struct sync_node *node)
{
    int r = sync_ask(sync, SYNC_FRAME_PUT, node);

    if (r < 0)
        return r;
    if (node->is_hidden || S_ISDIR(node->local_now.mode))
        return sync_send_bytes(&sync->io, node->local_now.mode, node->is_hidden ? node->stand_in : SPAN(""));
    if ((r = sync_send_file(&sync->io, sync->workspace_fd, sync_node_path(node).text, NULL)) == EACCES)
        sync_mention(sync, REASON_UNREADABLE, node);
    node->has_failed = r != 0;
    return MIN(r, 0);
}

/* What is ignored stays where the guest made it, so that a build need not start from nothing. */
static int pass_over(struct sync *sync, struct sync_node *node)
{
    bool is_unwanted = node->remote.mode || sync->is_first || (sync->flags & SYNC_APART);

    if ((sync->flags & SYNC_RESET) && node->remote_now.mode && is_unwanted) {
        node->local_now.mode = 0;
        return sync_ask(sync, SYNC_FRAME_REMOVE, node);
    }
    if (node->is_excluded && node->remote.mode)
        sync_node_forget(node);
    return 0;
}

static int push_folder(struct sync *sync, const struct sync_node *folder)
{
    int r = 0;

    for (size_t i = 0; i < folder->count && r == 0; i++) {
        struct sync_node *node = folder->children[i];
        uint32_t remote_mode = node->remote_now.mode;

        if (node->is_skipped) {
            r = pass_over(sync, node);
            continue;
        }
        if (!node->local_now.mode && !remote_mode) {
            sync_node_forget(node);
        } else if (is_due(sync, node)) {
            remote_mode = node->local_now.mode;
            r = remote_mode ? put(sync, node) : sync_ask(sync, SYNC_FRAME_REMOVE, node);
        }
        if (r == 0 && S_ISDIR(remote_mode))
            r = push_folder(sync, node);
    }
    return r;
}

struct push_refusal {
    const struct sync_node *node;
    int code;
};

static int take_result(struct sync *sync, struct sync_node *node, void *context)
{
    struct push_refusal *refusal = context;
    struct sync_node_path path = sync_node_path(node);
    struct stamp written;
    int code, r = sync_status_get(&sync->io, &code, &written);

    if (r < 0)
        return r;
    if (code && !node->has_failed && !refusal->node)
        *refusal = (struct push_refusal){ node, code };
    /* A file that the remote copy lacks through no doing of the guest's must not come back as a deletion. */
    if (code || node->has_failed) {
        node->remote = node->remote_now;
        node->differs = true;
        return 0;
    }
    if (!S_ISDIR(node->local_now.mode))
        sync_node_forget(node);
    if (!node->local_now.mode)
        return 0;
    node->local = node->local_now;
    node->remote = written;
    node->differs = node->digest.is_known = false;
    /* Without a digest, the stamp decides whether the index has changed. */
    if (S_ISREG(node->local.mode) && !node->is_hidden && content_is_index(path.text))
        content_digest(sync->workspace_fd, path.text, &node->local, &node->digest);
    return 0;
}

int sync_push(struct sync *sync, struct error *error)
{
    struct push_refusal refusal = { 0 };
    int r;

    stamp_await_safe_time(sync->safe_ms);
    if ((r = push_folder(sync, &sync->state.root)) < 0 || (r = sync_go(sync, take_result, &refusal)) < 0)
        return sync_fail(r, error);
    if (refusal.node)
        return error_set(error, -refusal.code,
                         "write %.200s in the workspace's distant copy; check that its disk or volume has room, and "
                         "that the guest's user may write there",
                         sync_node_path(refusal.node).text);
    return 0;
}
