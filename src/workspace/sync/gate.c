#include "workspace/sync/gate.h"

#include "base/fd.h"
#include "base/tree.h"
#include "base/walk.h"

/* The outermost folder at or above the node that tools rebuild, or NULL. */
static const struct sync_node *find_rebuilt(const struct sync_node *node)
{
    const struct sync_node *found = NULL;

    for (; node->parent; node = node->parent)
        if (node->verdict.is_rebuilt && S_ISDIR(node->local_now.mode ? node->local_now.mode : node->remote_now.mode))
            found = node;
    return found;
}

int sync_gate_note_before(struct sync *sync, const struct sync_node *node, int dir_fd, const struct stat *host,
                          bool is_removal)
{
    const struct sync_node *rebuilt = find_rebuilt(node);
    char path[PATH_MAX];

    if (!sync_whole_path(sync, rebuilt ? rebuilt : node, path))
        return 0;
    if (rebuilt) {
        undo_log_note_unsaved(sync->undo, path);
        return 0;
    }

    int r = host ? undo_log_before_remove(sync->undo, path, dir_fd, node->name, host, false) : 0;
    return r < 0 || is_removal ? r : undo_log_before_create(sync->undo, path);
}

void sync_gate_note_after(struct sync *sync, const struct sync_node *node, int dir_fd)
{
    char path[PATH_MAX];
    struct stat status;

    if (!sync_whole_path(sync, node, path))
        return;
    judge_note_change(sync->judge, path);
    if (!find_rebuilt(node) && fstatat(dir_fd, node->name, &status, AT_SYMLINK_NOFOLLOW) == 0)
        undo_log_after_change(sync->undo, path, &status);
}

/* What the scan did not find below refs/ and the copy does not have is a kept ref. */
static int visit_ref(struct walk *walk, const struct walk_entry *entry)
{
    struct sync *sync = walk->context;
    struct sync_node *node;

    if (sync_state_child(&sync->state, entry->folder->context, span_of(entry->name), &node) < 0)
        return 0;
    if (!node->local_now.mode && !node->remote_now.mode &&
        faccessat(entry->folder->fd, entry->name, F_OK, AT_SYMLINK_NOFOLLOW) == 0) {
        sync_gate_note_before(sync, node, entry->folder->fd, NULL, false);
        sync_gate_note_after(sync, node, entry->folder->fd);
    }
    if (!entry->listed || entry->listed->type == DT_DIR)
        walk_descend(entry, node);
    return 0;
}

static void note_kept_refs(struct sync *sync, const struct sync_node *folder)
{
    for (size_t i = 0; i < folder->count && folder->has_remote_change; i++) {
        struct sync_node *node = folder->children[i];
        AUTO_WALK struct walk walk = { .visit = visit_ref, .context = sync };
        AUTO_CLOSE int fd = strcmp(node->name, "refs") == 0 && node->is_in_git
                                ? tree_open(sync->task->workspace_fd, sync_node_path(node).text, O_PATH | O_DIRECTORY)
                                : -1;

        if (fd >= 0)
            walk_one(&walk, fd, "hushbox", node);
        else
            note_kept_refs(sync, node);
    }
}

void sync_gate_note_kept_refs(struct sync *sync)
{
    note_kept_refs(sync, &sync->state.root);
}

static int find_node(struct sync *sync, const struct change *change, struct sync_node **node, char *path)
{
    int r = sync_state_path(&sync->state, &sync->state.root, span_of(change->path), node);

    return r < 0 || sync_whole_path(sync, *node, path) ? r : -ENAMETOOLONG;
}

static void drop(struct change *change)
{
    change->action = ACTION_NONE;
    change->omission = OMIT_OCCUPIED;
}

/* Drops the change with all that depends on it: what would be in it, and the removal of the folders that it is in. */
static void turn_away(const struct review *review, struct change *change, const struct sync_node *node)
{
    drop(change);
    for (struct change *next = change + 1;
         next < review->changes + review->count && path_within(next->path, change->path); next++)
        drop(next);
    if (!change->host.mode || S_ISDIR(node->parent->remote_now.mode))
        return;
    for (struct change *earlier = review->changes; earlier < change; earlier++)
        if (!S_ISDIR(earlier->guest.mode) && path_within(change->path, earlier->path))
            drop(earlier);
}

static int admit(void *context, struct change *change, int dir_fd)
{
    const struct sync_gate *gate = context;
    struct sync *sync = gate->sync;
    struct stat status, *host = change->host.mode ? &status : NULL;
    struct path_verdict verdict;
    struct sync_node *node;
    char path[PATH_MAX];
    int r = find_node(sync, change, &node, path);

    if (r == 0 && host && fstatat(dir_fd, node->name, host, AT_SYMLINK_NOFOLLOW) < 0)
        r = -errno;
    if (r < 0 || (r = judge_path(sync->judge, path, change->guest.mode ? change->guest.mode : change->host.mode, host,
                                 &verdict)) < 0)
        return r;

    bool stays_folder = S_ISDIR(change->guest.mode) && S_ISDIR(change->host.mode);
    node->verdict.writing = verdict.reading == READING_HIDDEN ? WRITING_REFUSED : verdict.writing;
    node->verdict.is_rebuilt = verdict.is_rebuilt;
    if (node->verdict.writing != WRITING_THROUGH && stays_folder) {
        drop(change);
        return 0;
    }
    if (node->verdict.writing != WRITING_THROUGH) {
        if (node->verdict.writing == WRITING_REFUSED)
            sync_mention(sync, REASON_GUARDED, node);
        node->is_to_hold = node->verdict.writing != WRITING_REFUSED;
        turn_away(gate->review, change, node);
        return 0;
    }
    if (stays_folder && !find_rebuilt(node))
        r = undo_log_before_attributes(sync->undo, path, dir_fd, node->name, host);
    else
        r = sync_gate_note_before(sync, node, dir_fd, host, !change->guest.mode);
    return r < 0 ? r : 1;
}

static void note_done(void *context, const struct change *change, int dir_fd)
{
    const struct sync_gate *gate = context;
    struct sync_node *node;
    char path[PATH_MAX];

    if (find_node(gate->sync, change, &node, path) == 0)
        sync_gate_note_after(gate->sync, node, dir_fd);
}

void sync_gate_init(struct sync_gate *gate, struct sync *sync, struct review *review)
{
    *gate = (struct sync_gate){ { admit, note_done, gate }, sync, review };
    review->gate = &gate->calls;
}
