/* Brings the far side's changes into a layer. What the guest was never given, it can neither replace nor delete. */
#include "base/fd.h"
#include "base/tree.h"
#include "store/requests.h"
#include "tree/review.h"
#include "tree/sync/sync.h"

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
    return far ? sync_ask(sync, MIRROR_GET, node) : add_whiteout(dir_fd, node->name);
}

struct arrival {
    int layer_fd;
    bool is_full;
};

static int take_file(struct sync *sync, struct node *node, void *context)
{
    struct arrival *arrival = context;
    struct mirror_stamp sent, written;
    int r = mirror_receive_file(&sync->talk, arrival->layer_fd, node_path(node).text, &sent, &written);

    if (r == 0 && S_ISDIR(sent.mode))
        return -EPROTO;
    if (r == 0)
        node->far_now = sent;
    else if (r == ENOSPC || r == EDQUOT)
        arrival->is_full = true;
    /* The other two mean that a running guest was quicker. */
    else if (r > 0 && r != ENOENT && r != ESTALE)
        sync_mention(sync, REASON_UNREADABLE, node);
    node->has_failed = r != 0;
    return MIN(r, 0);
}

int sync_fetch(struct sync *sync, int layer_fd, struct error *error)
{
    struct node *root = &sync->ledger.root;
    struct arrival arrival = { layer_fd };
    int r;

    if (!find_news(sync, root))
        return 0;
    if ((r = stage_children(sync, root, layer_fd, false)) < 0 || (r = sync_go(sync, take_file, &arrival)) < 0)
        return sync_fail(r, error);
    return arrival.is_full ? error_set(error, -ENOSPC, "fetch the guest's changes; free some space in the store") : 1;
}
