/* Takes the far side's changes: into a lasting layer, or through one of its own into the workspace, as `apply` does. */
#include "base/fd.h"
#include "base/tree.h"
#include "proto/helper_requests.h"
#include "workspace/review/conflicts.h"
#include "workspace/review/kept_commits.h"
#include "workspace/review/review.h"
#include "workspace/review/write.h"
#include "workspace/sync/sync.h"

#define ARRIVALS_NAME "arrivals"

/* Of all that is near the news. Any ref may be hidden by another, so those all count. */
static int add_records(const struct node *folder, bool is_in_refs, struct baseline *baseline)
{
    int r = 0;

    for (size_t i = 0; i < folder->count && r == 0; i++) {
        const struct node *node = folder->children[i];
        struct node_path path = node_path(node);
        struct baseline_record record = { path.text, node->near, node->digest };

        /* A layer's folders are all open to their owner, which is no change of the guest's. */
        if (S_ISDIR(node->near.mode) && S_ISDIR(node->far_now.mode))
            record.stamp.mode |= S_IRWXU;
        if (node->near.mode)
            r = baseline_put(baseline, &record);

        bool has_refs = is_in_refs || (node->is_in_git && strcmp(node->name, "refs") == 0);
        if (r == 0 && (node->has_news || has_refs))
            r = add_records(node, has_refs, baseline);
    }
    return r;
}

static void settle(struct sync *sync, const struct change *change, struct node *node)
{
    AUTO_CLOSE int fd = tree_open(sync->workspace_fd, change->path, O_PATH);
    struct digest digest = { 0 };

    node->near = (struct stamp){ 0 };
    node->digest.is_known = false;
    if (fd >= 0)
        stamp_take(fd, "", &node->near);
    if (change->digest.is_known) {
        content_digest(sync->workspace_fd, change->path, &node->near, &digest);
        /* The caller has been at it since it was written. No file has this stamp, so that counts as a change here. */
        if (node->near.mode != change->guest.mode || !digest_equal(&digest, &change->digest))
            node->near = (struct stamp){ .mode = change->guest.mode };
        else if (S_ISREG(node->near.mode) && content_is_index(change->path))
            node->digest = digest;
    }
    node->is_settled = (node->near.mode & S_IFMT) == (node->far_now.mode & S_IFMT);
    /* A folder that had to stay is sent again. */
    if (!node->far_now.mode)
        node->near = (struct stamp){ 0 };
}

/* Keeps the guest's files at or below a node. */
static int keep_files(int layer_fd, const struct node *node, struct conflicts *conflicts, struct error *error)
{
    struct node_path path = node_path(node);
    struct stamp stamp;
    int r = 0;

    for (size_t i = 0; i < node->count && r == 0 && S_ISDIR(node->far_now.mode); i++)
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
    struct node *node;
    int r = 0;

    for (const struct change *change = review->changes; change < review->changes + review->count && r == 0; change++)
        if (change->omission == OMIT_CONFLICT &&
            sync_state_path(&sync->sync_state, &sync->sync_state.root, span_of(change->path), &node) == 0)
            r = keep_files(review->layer_fd, node, &conflicts, error);
    review_list_omissions(review, &sync->warnings);
    if (r < 0 || (r = kept_commits_add_guests(review, &sync->warnings, error)) < 0)
        return r;
    return conflicts_complete(&conflicts, &sync->warnings, error);
}

static void note_outcomes(struct sync *sync, const struct review *review, bool are_conflicts_kept)
{
    for (const struct change *change = review->changes; change < review->changes + review->count; change++) {
        struct node *node;

        if (sync_state_path(&sync->sync_state, &sync->sync_state.root, span_of(change->path), &node) < 0)
            continue;
        if ((change_is_due(change) && !change->is_done) || (change->omission == OMIT_CONFLICT && !are_conflicts_kept))
            node->has_failed = true;
        else if (!change->omission)
            settle(sync, change, node);
    }
}

/* What has failed stays news, for the next time. */
static void accept_news(struct node *node)
{
    if (!node->has_news || node->has_failed)
        return;
    if (node_changed_far(node)) {
        node->far = node->far_now;
        node->differs = !node->is_settled;
    }
    for (size_t i = 0; i < node->count; i++)
        accept_news(node->children[i]);
}

static int apply_layer(struct sync *sync, int layer_fd, struct error *error)
{
    AUTO_REVIEW struct review review = {
        .workspace_fd = sync->workspace_fd,
        .layer_fd = fcntl(layer_fd, F_DUPFD_CLOEXEC, 0),
        .spares_conflicts = true,
    };
    int r = review.layer_fd < 0 ? -errno : add_records(&sync->sync_state.root, false, &review.baseline);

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
    accept_news(&sync->sync_state.root);
    return r;
}

int sync_pull(struct sync *sync, struct error *error)
{
    bool is_apart = sync->flags & SYNC_APART;
    const char *name = is_apart ? FOLDER_CHANGES : ARRIVALS_NAME;
    int r = is_apart ? 0 : tree_remove(sync->folder_fd, name);

    if (r == 0 && mkdirat(sync->folder_fd, name, 0700) < 0 && errno != EEXIST)
        r = -errno;

    AUTO_CLOSE int layer_fd = r < 0 ? r : tree_open_folder(sync->folder_fd, name);
    if (layer_fd < 0)
        return error_set(error, layer_fd, "make a folder in the store; free some space there");
    r = sync_fetch(sync, layer_fd, error);
    if (r > 0 && is_apart)
        accept_news(&sync->sync_state.root);
    else if (r > 0)
        r = apply_layer(sync, layer_fd, error);
    if (!is_apart)
        tree_remove(sync->folder_fd, name);
    return MIN(r, 0);
}
