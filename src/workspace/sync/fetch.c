/* Brings the far side's changes into a layer. What the guest was never given, it can neither replace nor delete. */
#include "base/fd.h"
#include "base/tree.h"
#include "proto/helper_requests.h"
#include "workspace/review/review.h"
#include "workspace/sync/sync.h"

static bool is_too_large(const struct node *node)
{
    return S_ISREG(node->far_now.mode) && node->far_now.size > (uint64_t)REVIEW_MAX_FILE_GIB << 30;
}

/* To try would fail, and stop all that comes after it. */
static bool is_unwritable(const struct node *node)
{
    return node->parent && node->parent->is_read_only && !(S_ISDIR(node->near_now.mode) && S_ISDIR(node->far_now.mode));
}

static bool find_news(struct sync *sync, struct node *node)
{
    if (node->is_skipped) {
        bool is_there = node->is_excluded && node->far_now.mode;

        if (is_there && !node->is_left_there && !node->far.mode)
            sync_mention(sync, REASON_IGNORED, node);
        node->is_left_there = is_there;
        return false;
    }
    node->has_news = node_changed_far(node);
    if (node->has_news && node->far_now.mode && !node->is_guarded && (is_too_large(node) || is_unwritable(node)))
        sync->holds_deletions = true;
    for (size_t i = 0; i < node->count; i++)
        node->has_news |= find_news(sync, node->children[i]);
    return node->has_news;
}

/* Whether all that the workspace has there was sent as it is. */
static bool is_wholly_sent(const struct node *node)
{
    if (node->is_pinned ||
        (node->near_now.mode && (node->is_skipped || is_unwritable(node) || (!node->near.mode && !node->differs))))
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

static int stage(struct sync *sync, struct node *node, int dir_fd);

static int stage_children(struct sync *sync, const struct node *folder, int fd, bool is_new)
{
    int r = 0;

    if (sync->flags & SYNC_APART)
        flush_add(&sync->layer_folders, fd);
    for (size_t i = 0; i < folder->count && r == 0; i++) {
        struct node *node = folder->children[i];

        if (node->has_news)
            r = stage(sync, node, fd);
        /* A lasting layer had one whiteout for this whole folder. */
        else if (is_new && (sync->flags & SYNC_APART) && node->differs && !node->far.mode && !node->is_guarded &&
                 !node->is_skipped && is_wholly_sent(node))
            r = add_whiteout(fd, node->name);
    }
    return r;
}

static int stage_folder(struct sync *sync, const struct node *node, int dir_fd)
{
    bool is_as_sent = S_ISDIR(node->near.mode) && (node->is_read_only || (!node_changed_far(node) && !node->differs));
    uint32_t mode = is_as_sent                    ? node->near.mode
                    : S_ISDIR(node->far_now.mode) ? node->far_now.mode
                                                  : node->near_now.mode;

    if (unlinkat(dir_fd, node->name, 0) < 0 && errno != ENOENT && errno != EISDIR)
        return -errno;

    bool is_new = mkdirat(dir_fd, node->name, 0700) == 0;
    AUTO_CLOSE int fd = is_new || errno == EEXIST ? tree_open_folder(dir_fd, node->name) : -errno;
    if (fd < 0 || fchmod(fd, (mode & ACCESSPERMS) | S_IRWXU) < 0)
        return fd < 0 ? fd : -errno;
    return stage_children(sync, node, fd, is_new);
}

/* It stays news, for the next time. */
static int hold_back(struct sync *sync, enum reason reason, struct node *node)
{
    sync_mention(sync, reason, node);
    node->has_failed = true;
    return 0;
}

static int stage(struct sync *sync, struct node *node, int dir_fd)
{
    uint32_t near = node->near_now.mode, far = node->far_now.mode;

    if (node->is_guarded || (node->is_pinned && !S_ISDIR(near) && (near || !S_ISDIR(far)))) {
        sync_mention(sync, REASON_GUARDED, node);
        return 0;
    }
    if (is_too_large(node))
        return hold_back(sync, REASON_LARGE, node);
    if ((near || far) && is_unwritable(node))
        return hold_back(sync, REASON_READ_ONLY, node);
    if (sync->holds_deletions && near && (!far || S_ISDIR(near) != S_ISDIR(far)))
        return hold_back(sync, REASON_HELD, node);
    if (S_ISDIR(far))
        return stage_folder(sync, node, dir_fd);
    if (S_ISDIR(near) && !is_wholly_sent(node)) {
        if (far)
            sync_mention(sync, REASON_GUARDED, node);
        return stage_folder(sync, node, dir_fd);
    }
    return far ? sync_ask(sync, SYNC_FRAME_GET, node) : add_whiteout(dir_fd, node->name);
}

static int take_file(struct sync *sync, struct node *node, void *inbox)
{
    struct stamp sent;
    int r = sync_receive_file(&sync->frame_io, inbox, node_path(node).text, &sent);

    if (r == 0 && S_ISDIR(sent.mode))
        return -EPROTO;
    if (r == 0)
        node->far_now = sent;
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
        /* The other two mean that a running guest was quicker. */
        else if (code && code != ENOENT && code != ESTALE)
            sync_mention(sync, REASON_UNREADABLE, sync->batch[i]);
        sync->batch[i]->has_failed = code != 0;
    }
    return is_full;
}

int sync_fetch(struct sync *sync, int layer_fd, struct error *error)
{
    AUTO_SYNC_INBOX struct sync_inbox inbox = { .root_fd = layer_fd, .is_scratch = !(sync->flags & SYNC_APART) };
    struct node *root = &sync->sync_state.root;
    int r;

    if (!find_news(sync, root))
        return 0;
    if ((r = stage_children(sync, root, layer_fd, false)) < 0 || (r = sync_go(sync, take_file, &inbox)) < 0)
        return sync_fail(r, error);
    sync_inbox_place(&inbox);
    if (note_failures(sync, &inbox))
        return error_set(error, -ENOSPC, "fetch the guest's changes; free some space in the store");
    return (r = flush_wait(&sync->layer_folders)) < 0 ? sync_fail(r, error) : 1;
}
