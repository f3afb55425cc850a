#include "workspace/sync/pull.h"

#include "base/fd.h"
#include "base/tree.h"
#include "proto/tree_messages.h"
#include "workspace/review/conflicts.h"
#include "workspace/review/kept_commits.h"
#include "workspace/review/review.h"
#include "workspace/review/write.h"
#include "workspace/sync/fetch.h"

#define ARRIVALS_NAME "arrivals"

/* Makes the review's baseline: the entries of each folder with changes, and all of git's refs, as any can hide another.
 */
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
    AUTO_CLOSE int fd = tree_open(sync->workspace_fd, change->path, O_PATH);
    struct digest digest = { 0 };

    node->local = (struct stamp){ 0 };
    node->digest.is_known = false;
    if (fd >= 0)
        stamp_take(fd, "", &node->local);
    if (change->digest.is_known) {
        content_digest(sync->workspace_fd, change->path, &node->local, &digest);
        /* The user has edited the file since it was written. No file has this stamp, so the edit counts as a local
         * change. */
        if (node->local.mode != change->guest.mode || !digest_equal(&digest, &change->digest))
            node->local = (struct stamp){ .mode = change->guest.mode };
        else if (S_ISREG(node->local.mode) && content_is_index(change->path))
            node->digest = digest;
    }
    node->is_settled = (node->local.mode & S_IFMT) == (node->remote_now.mode & S_IFMT);
    /* A folder that had to stay is sent again. */
    if (!node->remote_now.mode)
        node->local = (struct stamp){ 0 };
}

/* Keeps the guest's files at or below a node. */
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
    AUTO_CONFLICTS struct conflicts conflicts = CONFLICTS_INIT(&sync->spec, "guest");
    struct sync_node *node;
    int r = 0;

    for (const struct change *change = review->changes; change < review->changes + review->count && r == 0; change++)
        if (change->omission == OMIT_CONFLICT &&
            sync_state_path(&sync->state, &sync->state.root, span_of(change->path), &node) == 0)
            r = keep_files(review->layer_fd, node, &conflicts, error);
    review_list_omissions(review, &sync->warnings);
    if (r < 0 || (r = kept_commits_add_guests(review, &sync->warnings, error)) < 0)
        return r;
    return conflicts_complete(&conflicts, &sync->warnings, error);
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

static int apply_layer(struct sync *sync, int layer_fd, struct error *error)
{
    AUTO_REVIEW struct review review = {
        .workspace_fd = sync->workspace_fd,
        .layer_fd = fcntl(layer_fd, F_DUPFD_CLOEXEC, 0),
        .spares_conflicts = true,
    };
    int r = review.layer_fd < 0 ? -errno : add_records(&sync->state.root, false, &review.baseline);

    if (r < 0 || (r = strv_add_all(&review.write_guard.spec.caller, &sync->spec.caller)) < 0)
        return sync_fail(r, error);
    baseline_sort(&review.baseline);
    memcpy(review.name, sync->name, sizeof(review.name));
    if ((r = review_choose_owner(&review, error)) < 0 ||
        (r = review_find_changes(&review, sync->folder_fd, error)) < 0 ||
        (r = kept_commits_add_hosts(&review, &sync->warnings, error)) < 0)
        return r;
    if ((r = review_write(&review, error)) == 0)
        r = keep_guests_side(sync, &review, error);
    note_outcomes(sync, &review, r == 0);
    accept_remote_changes(&sync->state.root);
    return r;
}

int sync_pull(struct sync *sync, struct error *error)
{
    bool is_cow = sync->flags & SYNC_APART;
    const char *name = is_cow ? FOLDER_CHANGES : ARRIVALS_NAME;
    int r = is_cow ? 0 : tree_remove(sync->folder_fd, name);

    if (r == 0 && mkdirat(sync->folder_fd, name, 0700) < 0 && errno != EEXIST)
        r = -errno;

    AUTO_CLOSE int layer_fd = r < 0 ? r : tree_open_folder(sync->folder_fd, name);
    if (layer_fd < 0)
        return error_set(error, layer_fd, "make a folder in the store; free some space there");
    r = sync_fetch(sync, layer_fd, error);
    if (r > 0 && is_cow)
        accept_remote_changes(&sync->state.root);
    else if (r > 0)
        r = apply_layer(sync, layer_fd, error);
    if (!is_cow)
        tree_remove(sync->folder_fd, name);
    return MIN(r, 0);
}
