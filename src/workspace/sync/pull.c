/*
 * Ordinary changes are fetched into a scratch layer, and written by a review, past workspace/sync/gate.h. Then git's
 * control files are vetted, and last, what may not reach the workspace is held.
 */
#include "workspace/sync/pull.h"

#include "base/fd.h"
#include "base/tree.h"
#include "workspace/review/conflicts.h"
#include "workspace/review/kept_commits.h"
#include "workspace/review/write.h"
#include "workspace/sync/gate.h"
#include "workspace/sync/hold.h"
#include "workspace/sync/vetting.h"

#define ARRIVALS_NAME "arrivals"

/* Whether the path lies in a read-only folder. Writing it would fail, and stop all the changes after it. */
static bool is_unwritable(const struct sync_node *node)
{
    return node->parent && node->parent->is_read_only &&
           !(S_ISDIR(node->local_now.mode) && S_ISDIR(node->remote_now.mode));
}

static bool is_left_out(const struct sync_node *node)
{
    uint32_t local = node->local_now.mode, remote = node->remote_now.mode;

    if (node->is_guarded || (node->verdict.must_stay && (local & S_IFMT) != (remote & S_IFMT)))
        return true;
    return node->is_pinned && !node->verdict.must_stay && !S_ISDIR(local) && (local || !S_ISDIR(remote));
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
        (sync_node_is_too_large(node) || is_unwritable(node)))
        sync->defers_deletions = true;
    for (size_t i = 0; i < node->count; i++)
        node->has_remote_change |= find_remote_changes(sync, node->children[i]);
    return node->has_remote_change;
}

/* Whether a change to the host's file at this very path is for the record, or for vetting. */
static bool is_diverted(const struct sync *sync, const struct sync_node *node)
{
    if (sync->flags & SYNC_APART)
        return false;
    return node->is_held || node->given == GIVEN_STAND_IN || node->verdict.writing == WRITING_HELD ||
           node->verdict.writing == WRITING_VETTED;
}

/* Whether the guest was given all that the workspace has at and below the node, and may remove it. */
static bool is_removable(const struct sync *sync, const struct sync_node *node)
{
    if (node->is_pinned ||
        (node->local_now.mode && (!sync_node_was_sent(node) || is_unwritable(node) || is_diverted(sync, node))))
        return false;
    for (size_t i = 0; i < node->count; i++)
        if (!is_removable(sync, node->children[i]))
            return false;
    return true;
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
                 !node->is_skipped && is_removable(sync, node))
            r = sync_add_whiteout(fd, node->name);
    }
    return r;
}

static int stage_folder(struct sync *sync, const struct sync_node *node, int dir_fd)
{
    bool is_as_sent = S_ISDIR(node->local.mode) && (node->is_read_only || is_diverted(sync, node) ||
                                                    (!sync_node_changed_remote(node) && !node->differs));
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

/* A folder that goes takes the guest's own held files with it. */
static void hold_below(struct sync_node *folder)
{
    for (size_t i = 0; i < folder->count; i++) {
        folder->children[i]->is_to_hold = folder->children[i]->is_held;
        hold_below(folder->children[i]);
    }
}

/* The guest can neither replace nor delete what it was never given. */
static int stage(struct sync *sync, struct sync_node *node, int dir_fd)
{
    uint32_t local = node->local_now.mode, remote = node->remote_now.mode;

    if (is_left_out(node)) {
        sync_mention(sync, REASON_GUARDED, node);
        return 0;
    }
    if (sync_node_is_too_large(node))
        return sync_defer(sync, REASON_LARGE, node);
    if (is_diverted(sync, node) && !(S_ISDIR(local) && S_ISDIR(remote) && !node->is_held)) {
        node->is_to_hold = true;
        return 0;
    }
    if ((local || remote) && is_unwritable(node))
        return sync_defer(sync, REASON_READ_ONLY, node);
    if (sync->defers_deletions && local && (!remote || S_ISDIR(local) != S_ISDIR(remote)))
        return sync_defer(sync, REASON_DELETION_WAITS, node);
    if (S_ISDIR(remote))
        return stage_folder(sync, node, dir_fd);
    if (S_ISDIR(local) && !is_removable(sync, node)) {
        if (remote)
            sync_mention(sync, REASON_GUARDED, node);
        return stage_folder(sync, node, dir_fd);
    }
    if (!(sync->flags & SYNC_APART))
        hold_below(node);
    return remote ? sync_ask(sync, SYNC_FRAME_GET, node) : sync_add_whiteout(dir_fd, node->name);
}

/* Brings the remote changes into a layer, as overlayfs would write them. */
static int fetch_into_layer(struct sync *sync, int layer_fd, struct error *error)
{
    AUTO_SYNC_INBOX struct sync_inbox inbox = { .root_fd = layer_fd, .is_scratch = !(sync->flags & SYNC_APART) };
    int r = stage_children(sync, &sync->state.root, layer_fd, false);

    if (r < 0)
        return sync_fail(r, error);
    if ((r = sync_fetch(sync, &inbox, error)) < 0)
        return r;
    return (r = flush_wait(&sync->layer_folders)) < 0 ? sync_fail(r, error) : 0;
}

/* Makes the review's baseline: the entries of each folder with changes, and all refs, as any can hide another. */
static int add_records(const struct sync_node *folder, bool is_in_refs, struct baseline *baseline)
{
    int r = 0;

    for (size_t i = 0; i < folder->count && r == 0; i++) {
        const struct sync_node *node = folder->children[i];
        struct sync_node_path path = sync_node_path(node);
        struct baseline_record record = { path.text, node->local, node->digest };

        /* A layer's folders are all open to their owner, which is no change of the guest's. */
        if (S_ISDIR(node->local.mode) && S_ISDIR(node->remote_now.mode))
            record.stamp.mode |= S_IRWXU;
        if (node->local.mode)
            r = baseline_put(baseline, &record);

        bool has_refs = is_in_refs || (node->is_in_git && strcmp(node->name, "refs") == 0);
        if (r == 0 && (node->has_remote_change || has_refs))
            r = add_records(node, has_refs, baseline);
    }
    return r;
}

/* Records the local state of a path that the review has dealt with. */
static void settle(struct sync *sync, const struct change *change, struct sync_node *node)
{
    AUTO_CLOSE int fd = tree_open(sync->task->workspace_fd, change->path, O_PATH);
    struct digest digest = { 0 };

    node->local = (struct stamp){ 0 };
    node->digest.is_known = false;
    node->given = S_ISREG(change->guest.mode) ? GIVEN_OWN : GIVEN_UNJUDGED;
    if (fd >= 0)
        stamp_take(fd, "", &node->local);
    if (change->digest.is_known) {
        content_digest(sync->task->workspace_fd, change->path, &node->local, &digest);
        /* If the user has edited the file since, a stamp that no file has makes the edit count as a local change. */
        if (node->local.mode != change->guest.mode || !digest_equal(&digest, &change->digest))
            node->local = (struct stamp){ .mode = change->guest.mode };
        else if (S_ISREG(node->local.mode) && content_is_index(change->path))
            node->digest = digest;
    }
    /* A folder stays open to its owner here, whatever the guest made of it, and a later run is to find it so. */
    uint32_t compared = S_IFMT | (S_ISDIR(node->local.mode) ? S_IRWXU : 0);
    node->is_settled = (node->local.mode & compared) == (node->remote_now.mode & compared);
    /* A folder that the guest deleted, but that had to stay, is to be sent again. */
    if (!node->remote_now.mode)
        node->local = (struct stamp){ 0 };
}

/* Copies the guest's files at or below a node into the folder of conflicts. */
static int keep_files(int layer_fd, const struct sync_node *node, struct conflicts *conflicts, struct error *error)
{
    struct sync_node_path path = sync_node_path(node);
    struct stamp stamp;
    int r = 0;

    for (size_t i = 0; i < node->count && r == 0 && S_ISDIR(node->remote_now.mode); i++)
        r = keep_files(layer_fd, node->children[i], conflicts, error);
    if (r < 0)
        return r;

    AUTO_CLOSE int fd = tree_open(layer_fd, path.text, O_PATH);
    if ((r = fd < 0 ? fd : stamp_take(fd, "", &stamp)) < 0)
        return r == -ENOENT || r == -ENOTDIR ? 0 : review_fail(error, r, "keep", path.text);
    return conflicts_keep(conflicts, layer_fd, path.text, &stamp, error);
}

static int keep_guests_side(struct sync *sync, struct review *review, struct error *error)
{
    AUTO_CONFLICTS struct conflicts conflicts = { &review->write_guard.spec, "guest", .fd = -1 };
    struct sync_node *node;
    int r = 0;

    for (const struct change *change = review->changes; change < review->changes + review->count && r == 0; change++)
        if (change->omission == OMIT_CONFLICT &&
            sync_state_path(&sync->state, &sync->state.root, span_of(change->path), &node) == 0)
            r = keep_files(review->layer_fd, node, &conflicts, error);
    review_list_omissions(review, &sync->result->warnings);
    if (r < 0 || (r = kept_commits_add_guests(review, &sync->result->warnings, error)) < 0)
        return r;
    return conflicts_complete(&conflicts, &sync->result->warnings, error);
}

static void note_outcomes(struct sync *sync, const struct review *review, bool are_conflicts_kept)
{
    FOR_EACH (const struct change, change, review->changes, review->count) {
        struct sync_node *node;

        if (sync_state_path(&sync->state, &sync->state.root, span_of(change->path), &node) < 0)
            continue;
        if ((change_is_due(change) && !change->is_done) || (change->omission == OMIT_CONFLICT && !are_conflicts_kept))
            node->has_failed = true;
        else if (!change->omission)
            settle(sync, change, node);
    }
}

/* A change that failed stays pending, for the next sync. */
static void accept_remote_changes(struct sync_node *node)
{
    if (!node->has_remote_change || node->has_failed)
        return;
    if (sync_node_changed_remote(node)) {
        node->remote = node->remote_now;
        node->differs = !node->is_settled;
    }
    for (size_t i = 0; i < node->count; i++)
        accept_remote_changes(node->children[i]);
}

static void defer_unheld(struct sync_node *node)
{
    node->has_failed |= node->is_to_hold;
    for (size_t i = 0; i < node->count; i++)
        defer_unheld(node->children[i]);
}

static int apply_layer(struct sync *sync, int layer_fd, struct error *error)
{
    struct sync_gate gate;
    AUTO_REVIEW struct review review = { .layer_fd = fcntl(layer_fd, F_DUPFD_CLOEXEC, 0), .spares_conflicts = true };
    int r = review.layer_fd < 0 ? -errno : add_records(&sync->state.root, false, &review.baseline);

    if (r < 0)
        return sync_fail(r, error);
    baseline_sort(&review.baseline);
    sync_gate_init(&gate, sync, &review);
    if ((r = review_init(&review, sync->task, error)) < 0 || (r = review_find_changes(&review, error)) < 0 ||
        (r = kept_commits_add_hosts(&review, &sync->result->warnings, error)) < 0)
        return r;
    if ((r = review_write(&review, &(struct attribute_proxy){ 0 }, error)) == 0)
        r = keep_guests_side(sync, &review, error);
    sync_gate_note_kept_refs(sync);
    note_outcomes(sync, &review, r == 0);
    if (r == 0 && (r = sync_vet_changes(sync, layer_fd, error)) == 0)
        r = sync_hold_changes(sync, error);
    if (r < 0)
        defer_unheld(&sync->state.root);
    accept_remote_changes(&sync->state.root);
    return r;
}

int sync_pull(struct sync *sync, struct error *error)
{
    bool is_cow = sync->flags & SYNC_APART;
    const char *name = is_cow ? FOLDER_CHANGES : ARRIVALS_NAME;
    int folder_fd = is_cow ? sync->task->changes_fd : sync->task->folder_fd, r;

    if (!find_remote_changes(sync, &sync->state.root))
        return 0;
    if (!is_cow && !sync->defers_deletions && (r = sync_vet_removals(sync, error)) < 0)
        return r;
    r = is_cow ? 0 : tree_remove(folder_fd, name);
    if (r == 0 && mkdirat(folder_fd, name, 0700) < 0 && errno != EEXIST)
        r = -errno;

    AUTO_CLOSE int layer_fd = r < 0 ? r : tree_open_folder(folder_fd, name);
    if (layer_fd < 0)
        return error_set(error, layer_fd, "make a folder in the store; free some space there");
    r = fetch_into_layer(sync, layer_fd, error);
    if (r == 0 && is_cow)
        accept_remote_changes(&sync->state.root);
    else if (r == 0)
        r = apply_layer(sync, layer_fd, error);
    if (!is_cow)
        tree_remove(folder_fd, name);
    return r;
}
