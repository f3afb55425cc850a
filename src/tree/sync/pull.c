/* Takes the far side's changes: into a lasting layer, or through one of its own into the workspace, as `apply` does. */
#include "base/fd.h"
#include "base/tree.h"
#include "store/requests.h"
#include "store/state.h"
#include "tree/review.h"
#include "tree/sync/sync.h"

#include <stdio.h>

#define ARRIVALS_NAME "arrivals"
#define CONFLICTS_NAME "conflicts"
/* So that no name there means anything to git. */
#define CONFLICT_SUFFIX ".guest"

static int add_records(const struct node *folder, struct baseline *baseline)
{
    int r = 0;

    for (size_t i = 0; i < folder->count && r == 0; i++) {
        const struct node *node = folder->children[i];
        struct node_path path = node_path(node);
        struct record record = { path.text, node->near, node->digest };

        /* A layer's folders are all open to their owner, which is no change of the guest's. */
        if (S_ISDIR(node->near.mode) && S_ISDIR(node->far_now.mode))
            record.stamp.mode |= S_IRWXU;
        if (node->near.mode)
            r = baseline_put(baseline, &record);
        if (r == 0 && node->has_news)
            r = add_records(node, baseline);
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

struct rescue {
    int layer_fd, fd;
    char path[PATH_MAX];
    size_t count;
};

static int open_rescue(const struct sync *sync, struct rescue *rescue, struct error *error)
{
    char name[FOLDER_NAME_BYTES + 1], relative[sizeof(CONFLICTS_NAME) + sizeof(name)];
    int r = folder_choose_name(name);

    if (r < 0)
        return error_set(error, r, "choose a name");
    snprintf(relative, sizeof(relative), CONFLICTS_NAME "/%s", name);
    if ((r = state_folder(&sync->spec, relative, true, rescue->path, error)) < 0)
        return r;
    rescue->fd = open(rescue->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return rescue->fd < 0 ? error_set(error, -errno, "open %s", rescue->path) : 0;
}

/* Moves the guest's regular files at or below a node to one flat folder. */
static int rescue_files(const struct sync *sync, const struct node *node, struct rescue *rescue, struct error *error)
{
    struct node_path path = node_path(node);
    char name[NAME_MAX + 1];
    struct stamp stamp;
    int r = 0;

    for (size_t i = 0; i < node->count && r == 0 && S_ISDIR(node->far_now.mode); i++)
        r = rescue_files(sync, node->children[i], rescue, error);
    if (r < 0 || !S_ISREG(node->far_now.mode))
        return r;

    AUTO_CLOSE int dir_fd = tree_open(rescue->layer_fd, node_path(node->parent).text, O_PATH | O_DIRECTORY);
    if (dir_fd < 0 || stamp_take(dir_fd, node->name, &stamp) < 0 || !S_ISREG(stamp.mode))
        return 0;
    if (rescue->fd < 0 && (r = open_rescue(sync, rescue, error)) < 0)
        return r;
    snprintf(name, sizeof(name), "%zu-%.200s" CONFLICT_SUFFIX, ++rescue->count, path.text);
    for (char *slash; (slash = strchr(name, '/'));)
        *slash = '%';
    return renameat(dir_fd, node->name, rescue->fd, name) < 0 ? error_set(error, -errno, "write in %s", rescue->path)
                                                              : 0;
}

static int note_outcomes(struct sync *sync, const struct review *review, struct error *error)
{
    struct rescue rescue = { review->layer_fd, -1 };
    int r = 0;

    for (const struct change *change = review->changes; change < review->changes + review->count; change++) {
        struct node *node;

        if (ledger_path(&sync->ledger, &sync->ledger.root, span_of(change->path), &node) < 0)
            continue;
        if (change->omission == OMIT_CONFLICT && r == 0)
            r = rescue_files(sync, node, &rescue, error);
        if (change_is_due(change) && !change->is_done)
            node->has_failed = true;
        else if (!change->omission)
            settle(sync, change, node);
    }
    review_list_omissions(review, &sync->warnings);
    if (rescue.count)
        strv_printf(&sync->warnings, "the guest's side of each conflict is in %s; merge it, then remove that folder",
                    rescue.path);
    fd_close(&rescue.fd);
    return r;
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
        .is_for_root = geteuid() == 0,
        .spares_conflicts = true,
    };
    int r = review.layer_fd < 0 ? -errno : add_records(&sync->ledger.root, &review.baseline);

    if (r < 0 || (r = strv_add_all(&review.shield.spec.caller, &sync->spec.caller)) < 0)
        return sync_fail(r, error);
    baseline_sort(&review.baseline);
    if ((r = review_name_draft(&review, sync->folder_fd)) < 0)
        return sync_fail(r, error);
    if ((r = shield_open(&review.shield, sync->workspace_fd, error)) < 0 || (r = review_scan(&review, error)) < 0)
        return r;

    int written = review_write(&review, error);
    if ((r = note_outcomes(sync, &review, written < 0 ? NULL : error)) == 0)
        accept_news(&sync->ledger.root);
    return written < 0 ? written : r;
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
        accept_news(&sync->ledger.root);
    else if (r > 0)
        r = apply_layer(sync, layer_fd, error);
    if (!is_apart)
        tree_remove(sync->folder_fd, name);
    return MIN(r, 0);
}
