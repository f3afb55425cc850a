#include "workspace/sync/hold.h"

#include "base/fd.h"
#include "base/tree.h"

int sync_add_whiteout(int dir_fd, const char *name)
{
    int r = tree_remove(dir_fd, name);

    return r == 0 && mknodat(dir_fd, name, S_IFCHR, 0) < 0 ? -errno : r;
}

int sync_note_base(struct sync *sync, const struct sync_node *node, const struct stamp *host)
{
    struct held_note note = { *host, S_ISREG(host->mode) && node->given == GIVEN_STAND_IN };

    if (note.is_stand_in && node->stand_in)
        note.swaps = node->stand_in->swaps;
    note.is_lossy = note.is_stand_in && (!node->stand_in || node->stand_in->is_lossy);
    return sync->held ? held_add_note(sync->held, sync_node_path(node).text, &note) : 0;
}

/* Whether the record still has the guest's version: 1, 0 or a negative errno. */
static int is_in_record(struct sync *sync, const struct sync_node *node)
{
    int tree_fd = sync->held ? held_tree_fd(sync->held, false) : -ENOENT;
    AUTO_CLOSE int fd = tree_fd < 0 ? tree_fd : tree_open(tree_fd, sync_node_path(node).text, O_PATH);

    return fd >= 0 ? 1 : fd == -ENOENT || fd == -ENOTDIR || fd == -ELOOP ? 0 : fd;
}

static int release(struct sync *sync, struct sync_node *node, bool is_parent_released)
{
    int r = node->is_held ? is_in_record(sync, node) : 1;
    /* A folder that the host has now is judged by its entries. */
    bool is_released = r == 0 || (is_parent_released && !node->is_held) ||
                       (node->is_held && S_ISDIR(node->local_now.mode) && S_ISDIR(node->remote.mode));

    if (r < 0)
        return r;
    if (is_released) {
        node->is_held = false;
        node->is_stale = true;
        /* A stand-in's swaps fit only the file that it was made from, so a further change to it is a conflict. */
        if (node->given != GIVEN_STAND_IN)
            node->local = node->local_now;
    }
    /* What is below a held whiteout or file has no entry of its own in the record. */
    if (node->is_held && !S_ISDIR(node->remote.mode))
        return 0;
    r = 0;
    for (size_t i = 0; i < node->count && r == 0; i++)
        r = release(sync, node->children[i], is_released && !S_ISDIR(node->remote.mode));
    return r;
}

int sync_release_held(struct sync *sync, struct error *error)
{
    int r = release(sync, &sync->state.root, false);

    return r < 0 ? error_set(error, r, "read what is held") : 0;
}

int sync_drop_held(struct sync *sync, struct sync_node *node)
{
    int tree_fd = node->is_held ? held_tree_fd(sync->held, false) : -ENOENT;
    AUTO_CLOSE int dir_fd = tree_fd < 0 ? tree_fd : tree_open_parent(tree_fd, sync_node_path(node).text);

    node->is_held = false;
    return dir_fd >= 0 ? tree_remove(dir_fd, node->name) : dir_fd == -ENOENT ? 0 : dir_fd;
}

struct holder {
    struct sync *sync;
    struct flush *flush;
    size_t count; /* of all that is held */
};

/* Opens the node's folder in the record, which is made with those above it if need be. */
static int open_way(struct holder *holder, const struct sync_node *node)
{
    if (!node->parent) {
        int tree_fd = held_tree_fd(holder->sync->held, true);

        return tree_fd < 0 ? tree_fd : tree_open_folder(tree_fd, ".");
    }

    AUTO_CLOSE int dir_fd = open_way(holder, node->parent);
    int fd = dir_fd < 0 ? dir_fd : tree_open_folder(dir_fd, node->name);
    uint32_t mode = S_ISDIR(node->local_now.mode) ? node->local_now.mode : node->remote_now.mode;

    if (dir_fd < 0 || (fd != -ENOENT && fd != -ENOTDIR && fd != -ELOOP))
        return fd;
    if ((fd != -ENOENT && unlinkat(dir_fd, node->name, 0) < 0) || mkdirat(dir_fd, node->name, 0700) < 0 ||
        fchmodat(dir_fd, node->name, (mode & ACCESSPERMS) | S_IRWXU, 0) < 0)
        return -errno;
    flush_add_folder(holder->flush, dir_fd);
    return tree_open_folder(dir_fd, node->name);
}

static bool was_wholly_sent(const struct sync_node *node)
{
    if (node->is_pinned || (node->local_now.mode && !sync_node_was_sent(node)))
        return false;
    for (size_t i = 0; i < node->count; i++)
        if (!was_wholly_sent(node->children[i]))
            return false;
    return true;
}

/* For a folder that goes as a whole. */
static int note_bases_below(struct sync *sync, struct sync_node *folder)
{
    int r = 0;

    for (size_t i = 0; i < folder->count && r == 0; i++) {
        struct sync_node *node = folder->children[i];

        if (node->local.mode && !node->is_held)
            r = sync_note_base(sync, node, &node->local);
        node->is_held = node->local.mode != 0;
        if (r == 0)
            r = note_bases_below(sync, node);
    }
    return r;
}

static int hold(struct holder *holder, struct sync_node *node);

/* With `was_covered`, the record had one entry for the whole folder, so each that is still gone needs its own. */
static int hold_children(struct holder *holder, const struct sync_node *folder, bool was_covered)
{
    int r = 0;

    for (size_t i = 0; i < folder->count && r == 0; i++)
        if (folder->children[i]->has_remote_change || (was_covered && folder->children[i]->is_held))
            r = hold(holder, folder->children[i]);
    return r;
}

static int hold_folder(struct holder *holder, struct sync_node *node)
{
    bool was_covered = node->is_held && !S_ISDIR(node->remote.mode);
    AUTO_CLOSE int fd = open_way(holder, node);

    node->is_held = !S_ISDIR(node->local_now.mode);
    return fd < 0 ? fd : hold_children(holder, node, was_covered);
}

static int hold(struct holder *holder, struct sync_node *node)
{
    struct sync *sync = holder->sync;
    uint32_t remote = node->remote_now.mode;
    int r = 0;

    if (node->is_guarded || (node->verdict.must_stay && !remote)) {
        sync_mention(sync, REASON_GUARDED, node);
        return 0;
    }
    if (sync_node_is_too_large(node))
        return sync_defer(sync, REASON_LARGE, node);
    if (!remote && !node->local.mode)
        return sync_drop_held(sync, node);
    if (S_ISDIR(node->local_now.mode) && !S_ISDIR(remote) && !was_wholly_sent(node)) {
        if (remote)
            sync_mention(sync, REASON_GUARDED, node);
        return hold_children(holder, node, false);
    }
    if (!node->is_held && ++holder->count > HELD_MAX_FILES)
        return -EDQUOT;
    if (!node->is_held && (r = sync_note_base(sync, node, &node->local)) < 0)
        return r;
    if (S_ISDIR(remote))
        return hold_folder(holder, node);

    AUTO_CLOSE int dir_fd = open_way(holder, node->parent);
    if (dir_fd < 0 || (r = note_bases_below(sync, node)) < 0)
        return dir_fd < 0 ? dir_fd : r;
    node->is_held = true;
    flush_add_folder(holder->flush, dir_fd);
    return remote ? sync_ask(sync, SYNC_FRAME_GET, node) : sync_add_whiteout(dir_fd, node->name);
}

static int find_and_hold(struct holder *holder, struct sync_node *node)
{
    int r = 0;

    if (!node->has_remote_change || node->has_failed)
        return 0;
    if (node->is_to_hold)
        return hold(holder, node);
    for (size_t i = 0; i < node->count && r == 0; i++)
        r = find_and_hold(holder, node->children[i]);
    return r;
}

/* Whether the guest has only touched the file, or written it again as it was given, as git does all the time. */
static bool is_as_given(const struct sync *sync, const struct sync_node *node, const struct sync_inbox_item *item,
                        int tree_fd)
{
    bool is_stand_in = node->given == GIVEN_STAND_IN;
    AUTO_BUF struct buf guests = { 0 };
    AUTO_BUF struct buf hosts = { 0 };

    if (item->code || !S_ISREG(item->written.mode) || item->written.mode != (node->local.mode | S_IRUSR) ||
        item->written.size > STAND_IN_MAX_BYTES || node->verdict.writing == WRITING_VETTED ||
        content_read(tree_fd, item->path, &item->written, &guests) < 0)
        return false;
    /* Of a large file with a brokered value, only the swaps were kept. */
    if (is_stand_in)
        return node->stand_in && (buf_len(&guests) || node->stand_in->swaps.count == 0) &&
               span_equal(buf_span(&guests), buf_span(&node->stand_in->content));
    return item->written.size == node->local.size &&
           content_read(sync->task->workspace_fd, item->path, &node->local, &hosts) == 0 &&
           span_equal(buf_span(&guests), buf_span(&hosts));
}

static size_t count_held(const struct sync_node *node)
{
    size_t count = node->is_held;

    for (size_t i = 0; i < node->count; i++)
        count += count_held(node->children[i]);
    return count;
}

int sync_hold_changes(struct sync *sync, struct error *error)
{
    AUTO_SYNC_INBOX struct sync_inbox inbox = { .root_fd = -1 };
    struct holder holder = { sync, &inbox.flush, count_held(&sync->state.root) };
    int r = find_and_hold(&holder, &sync->state.root);

    if (r == 0 && sync->batch_count && (inbox.root_fd = held_tree_fd(sync->held, true)) < 0)
        r = inbox.root_fd;
    if (r < 0 || (r = flush_wait(&inbox.flush)) < 0)
        return sync_fail(r, error);
    if (sync->batch_count && (r = sync_fetch(sync, &inbox, error)) < 0)
        return r;
    for (size_t i = 0; i < inbox.count && r == 0; i++)
        if ((sync->batch[i]->is_settled = is_as_given(sync, sync->batch[i], &inbox.items[i], inbox.root_fd)))
            r = sync_drop_held(sync, sync->batch[i]);
    return r < 0 ? sync_fail(r, error) : 0;
}
