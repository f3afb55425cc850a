#include "workspace/sync/fetch.h"

#include "base/fd.h"
#include "base/tree.h"
#include "proto/tree_messages.h"
#include "workspace/review/review.h"

static bool is_too_large(const struct sync_node *node)
{
    return S_ISREG(node->remote_now.mode) && node->remote_now.size > (uint64_t)REVIEW_MAX_FILE_GIB << 30;
}

/* Trying to write such a path would fail, and stop all the changes after it. */
static bool is_unwritable(const struct sync_node *node)
{
    return node->parent && node->parent->is_read_only &&
           !(S_ISDIR(node->local_now.mode) && S_ISDIR(node->remote_now.mode));
}

static bool find_remote_changes(struct sync *sync, struct sync_node *node)
{
    if (node->is_skipped) {
        bool is_remote = node->is_excluded && node->remote_now.mode;

        if (is_remote && !node->is_left_remote && !node->remote.mode)
            sync_mention(sync, REASON_IGNORED, node);
        node->is_left_remote = is_remote;
        return false;
    }
    node->has_remote_change = sync_node_changed_remote(node);
    if (node->has_remote_change && node->remote_now.mode && !node->is_guarded &&
        (is_too_large(node) || is_unwritable(node)))
        sync->holds_deletions = true;
    for (size_t i = 0; i < node->count; i++)
        node->has_remote_change |= find_remote_changes(sync, node->children[i]);
    return node->has_remote_change;
}

/* Whether the guest was given all that the workspace has at and below the node, unchanged. */
static bool is_wholly_sent(const struct sync_node *node)
{
    if (node->is_pinned ||
        (node->local_now.mode && (node->is_skipped || is_unwritable(node) || (!node->local.mode && !node->differs))))
        return false;
    for (size_t i = 0; i < node->count; i++)
        if (!is_wholly_sent(node->children[i]))
            return false;
    return true;
}

static int add_whiteout(int dir_fd, const char *name)
{
    int r = tree_remove(dir_fd, name);

    return r == 0 && mknodat(dir_fd, name, S_IFCHR, 0) < 0 ? -errno : r;
}

static int stage(struct sync *sync, struct sync_node *node, int dir_fd);

static int stage_children(struct sync *sync, const struct sync_node *folder, int fd, bool is_new)
{
    int r = 0;

    if (sync->flags & SYNC_APART)
        flush_add(&sync->layer_folders, fd);
    for (size_t i = 0; i < folder->count && r == 0; i++) {
        struct sync_node *node = folder->children[i];

        if (node->has_remote_change)
            r = stage(sync, node, fd);
        /* The :cow layer had one whiteout for this whole folder, so each deleted entry now needs its own. */
        else if (is_new && (sync->flags & SYNC_APART) && node->differs && !node->remote.mode && !node->is_guarded &&
                 !node->is_skipped && is_wholly_sent(node))
            r = add_whiteout(fd, node->name);
    }
    return r;
}

static int stage_folder(struct sync *sync, const struct sync_node *node, int dir_fd)
{
    bool is_as_sent =
        S_ISDIR(node->local.mode) && (node->is_read_only || (!sync_node_changed_remote(node) && !node->differs));
    uint32_t mode = is_as_sent                       ? node->local.mode
                    : S_ISDIR(node->remote_now.mode) ? node->remote_now.mode
                                                     : node->local_now.mode;

    if (unlinkat(dir_fd, node->name, 0) < 0 && errno != ENOENT && errno != EISDIR)
        return -errno;

    bool is_new = mkdirat(dir_fd, node->name, 0700) == 0;
    AUTO_CLOSE int fd = is_new || errno == EEXIST ? tree_open_folder(dir_fd, node->name) : -errno;
    if (fd < 0 || fchmod(fd, (mode & ACCESSPERMS) | S_IRWXU) < 0)
        return fd < 0 ? fd : -errno;
    return stage_children(sync, node, fd, is_new);
}

/* The change stays pending, for the next sync. */
static int hold_back(struct sync *sync, enum sync_reason reason, struct sync_node *node)
{
    sync_mention(sync, reason, node);
    node->has_failed = true;
    return 0;
}

static int stage(struct sync *sync, struct sync_node *node, int dir_fd)
{
    uint32_t local = node->local_now.mode, remote = node->remote_now.mode;

    if (node->is_guarded || (node->is_pinned && !S_ISDIR(local) && (local || !S_ISDIR(remote)))) {
        sync_mention(sync, REASON_GUARDED, node);
        return 0;
    }
    if (is_too_large(node))
        return hold_back(sync, REASON_LARGE, node);
    if ((local || remote) && is_unwritable(node))
        return hold_back(sync, REASON_READ_ONLY, node);
    if (sync->holds_deletions && local && (!remote || S_ISDIR(local) != S_ISDIR(remote)))
        return hold_back(sync, REASON_HELD, node);
    if (S_ISDIR(remote))
        return stage_folder(sync, node, dir_fd);
    if (S_ISDIR(local) && !is_wholly_sent(node)) {
        if (remote)
            sync_mention(sync, REASON_GUARDED, node);
        return stage_folder(sync, node, dir_fd);
    }
    return remote ? sync_ask(sync, SYNC_FRAME_GET, node) : add_whiteout(dir_fd, node->name);
}

static int take_file(struct sync *sync, struct sync_node *node, void *inbox)
{
    struct stamp sent;
    int r = sync_receive_file(&sync->io, inbox, sync_node_path(node).text, &sent);

    if (r == 0 && S_ISDIR(sent.mode))
        return -EPROTO;
    if (r == 0)
        node->remote_now = sent;
    return MIN(r, 0);
}

/* The inbox has an item for each node of the last batch. Returns whether the disk was full. */
static bool note_failures(struct sync *sync, const struct sync_inbox *inbox)
{
    bool is_full = false;

    for (size_t i = 0; i < inbox->count; i++) {
        int code = inbox->items[i].code;

        if (code == ENOSPC || code == EDQUOT)
            is_full = true;
        /* ENOENT and ESTALE mean that a running guest has changed the file since the scan. */
        else if (code && code != ENOENT && code != ESTALE)
            sync_mention(sync, REASON_UNREADABLE, sync->batch[i]);
        sync->batch[i]->has_failed = code != 0;
    }
    return is_full;
}

int sync_fetch(struct sync *sync, int layer_fd, struct error *error)
{
    AUTO_SYNC_INBOX struct sync_inbox inbox = { .root_fd = layer_fd, .is_scratch = !(sync->flags & SYNC_APART) };
    struct sync_node *root = &sync->state.root;
    int r;

    if (!find_remote_changes(sync, root))
        return 0;
    if ((r = stage_children(sync, root, layer_fd, false)) < 0 || (r = sync_go(sync, take_file, &inbox)) < 0)
        return sync_fail(r, error);
    sync_inbox_place(&inbox);
    if (note_failures(sync, &inbox))
        return error_set(error, -ENOSPC, "fetch the guest's changes; free some space in the store");
    return (r = flush_wait(&sync->layer_folders)) < 0 ? sync_fail(r, error) : 1;
}
