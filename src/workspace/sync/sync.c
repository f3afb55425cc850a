#include "workspace/sync/sync.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/tree.h"
#include "workspace/review/conflicts.h"
#include "workspace/review/kept_commits.h"
#include "workspace/review/write.h"
#include "workspace/sync/scan.h"

#include <sys/socket.h>

#define ARRIVALS_NAME "arrivals"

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

static bool is_due_to_send(const struct sync *sync, const struct sync_node *node)
{
    bool stays_folder = S_ISDIR(node->local_now.mode) && S_ISDIR(node->remote_now.mode);

    if (sync->flags & SYNC_RESET)
        return sync_node_changed_local(node) || sync_node_changed_remote(node) || node->differs;
    if (!sync_node_changed_local(node))
        return false;
    /* With :cow, the guest goes on seeing what it wrote, as it would through a layer. */
    if ((sync->flags & SYNC_APART) && (stays_folder ? node->differs : has_layer_change(node)))
        return false;
    return stays_folder || is_untouched_remote(node);
}

static int send_node(struct sync *sync, struct sync_node *node)
{
    int r = sync_ask(sync, SYNC_FRAME_PUT, node);

    if (r < 0)
        return r;
    if (node->is_hidden || S_ISDIR(node->local_now.mode))
        return sync_send_bytes(&sync->io, node->local_now.mode, node->is_hidden ? node->stand_in : SPAN(""));
    if ((r = sync_send_file(&sync->io, sync->task->workspace_fd, sync_node_path(node).text, NULL)) == EACCES)
        sync_mention(sync, REASON_UNREADABLE, node);
    node->has_failed = r != 0;
    return MIN(r, 0);
}

/* Handles a skipped path. Ignored files stay where the guest made them, so that a build need not start afresh. */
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
        } else if (is_due_to_send(sync, node)) {
            remote_mode = node->local_now.mode;
            r = remote_mode ? send_node(sync, node) : sync_ask(sync, SYNC_FRAME_REMOVE, node);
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
    /* A failure is harmless: without a digest, the stamp decides whether the index has changed. */
    if (S_ISREG(node->local.mode) && !node->is_hidden && content_is_index(path.text))
        content_digest(sync->task->workspace_fd, path.text, &node->local, &node->digest);
    return 0;
}

/* Sends the local changes. Unless the copy is to be reset, a path that has changed remotely is left alone. */
static int push(struct sync *sync, struct error *error)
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

static bool is_too_large(const struct sync_node *node)
{
    return S_ISREG(node->remote_now.mode) && node->remote_now.size > (uint64_t)REVIEW_MAX_FILE_GIB << 30;
}

/* Whether the path lies in a read-only folder. Writing it would fail, and stop all the changes after it. */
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

/*
 * Brings the remote changes into a layer, as overlayfs would write them. The guest can neither replace nor delete what
 * it was never given. Returns whether there were any changes, or a negative errno.
 */
static int fetch_into_layer(struct sync *sync, int layer_fd, struct error *error)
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
    node->is_settled = (node->local.mode & S_IFMT) == (node->remote_now.mode & S_IFMT);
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

static int apply_layer(struct sync *sync, int layer_fd, struct error *error)
{
    AUTO_REVIEW struct review review = { .layer_fd = fcntl(layer_fd, F_DUPFD_CLOEXEC, 0), .spares_conflicts = true };
    int r = review.layer_fd < 0 ? -errno : add_records(&sync->state.root, false, &review.baseline);

    if (r < 0)
        return sync_fail(r, error);
    baseline_sort(&review.baseline);
    if ((r = review_init(&review, sync->task, error)) < 0 || (r = review_find_changes(&review, error)) < 0 ||
        (r = kept_commits_add_hosts(&review, &sync->result->warnings, error)) < 0)
        return r;
    if ((r = review_write(&review, &(struct attribute_proxy){ 0 }, error)) == 0)
        r = keep_guests_side(sync, &review, error);
    note_outcomes(sync, &review, r == 0);
    accept_remote_changes(&sync->state.root);
    return r;
}

/* Takes the remote changes: into a :cow sandbox's layer, or through a scratch layer into the workspace. */
static int pull(struct sync *sync, struct error *error)
{
    bool is_cow = sync->flags & SYNC_APART;
    const char *name = is_cow ? FOLDER_CHANGES : ARRIVALS_NAME;
    int r = is_cow ? 0 : tree_remove(sync->task->folder_fd, name);

    if (r == 0 && mkdirat(sync->task->folder_fd, name, 0700) < 0 && errno != EEXIST)
        r = -errno;

    AUTO_CLOSE int layer_fd = r < 0 ? r : tree_open_folder(sync->task->folder_fd, name);
    if (layer_fd < 0)
        return error_set(error, layer_fd, "make a folder in the store; free some space there");
    r = fetch_into_layer(sync, layer_fd, error);
    if (r > 0 && is_cow)
        accept_remote_changes(&sync->state.root);
    else if (r > 0)
        r = apply_layer(sync, layer_fd, error);
    if (!is_cow)
        tree_remove(sync->task->folder_fd, name);
    return MIN(r, 0);
}

static void sync_free(struct sync *sync)
{
    sync_state_free(&sync->state);
    frame_io_free(&sync->io);
    flush_free(&sync->layer_folders);
    while (sync->outer_count)
        buf_free(&sync->outer_rules[--sync->outer_count].text);
    free(sync->outer_rules);
    free(sync->batch);
    for (size_t i = 0; i < REASON_COUNT; i++)
        path_list_free(&sync->mentions[i]);
}

static int take_guard(struct sync *sync, struct span *guards)
{
    struct tree_guard guard;
    struct sync_node *node;
    int r = tree_guard_get(guards, &guard) < 0 ? -EINVAL
                                               : sync_state_path(&sync->state, &sync->state.root, guard.path, &node);

    /* A path that lies too deep needs no guard, as it is not copied at all. */
    if (r < 0)
        return r == -ELOOP ? 0 : r;
    if (guard.kind == SYNC_GUARD_SHOW || guard.stand_in.len)
        sync_node_want(node);
    if (guard.kind == SYNC_GUARD_HIDE)
        node->stand_in = guard.stand_in;
    node->is_shown |= guard.kind == SYNC_GUARD_SHOW;
    node->is_hidden |= guard.kind == SYNC_GUARD_HIDE;
    node->is_guarded |= guard.kind == SYNC_GUARD_HIDE || guard.kind == SYNC_GUARD_PROTECT;
    for (; node && guard.kind != SYNC_GUARD_SHOW; node = node->parent)
        node->is_pinned = true;
    return 0;
}

static int open_sync(struct sync *sync, struct error *error)
{
    int r = sync_state_load(&sync->state, sync->task->folder_fd);

    if (r < 0 && ((sync->flags & SYNC_PULL) || (r != -ENOENT && !(sync->flags & SYNC_RESET))))
        return error_set(error, r,
                         "read the record of the workspace's copy; take your work out with 'hushbox cp', and create "
                         "the sandbox again");
    if (r < 0) {
        sync_state_free(&sync->state);
        sync->is_first = true;
        sync->flags |= SYNC_RESET;
    }
    /* A new sandbox forgets the files that earlier ones hid, and hides only what its own guards name. */
    if (sync->flags & SYNC_RESET)
        sync->state.hidden_count = 0;
    r = 0;
    for (struct span guards = sync->task->guards; guards.len && r == 0;)
        r = take_guard(sync, &guards);
    return r < 0 ? sync_fail(r, error) : 0;
}

static bool has_left_work(const struct sync_node *node)
{
    for (size_t i = 0; i < node->count; i++)
        if (has_left_work(node->children[i]))
            return true;
    return node->has_failed || node->is_unlisted;
}

int sync_run(struct tree_request *request, struct error *error)
{
    AUTO(sync_free)
    struct sync sync = {
        .task = &request->task,
        .result = &request->result,
        .flags = request->task.flags,
        .io = { .in_fd = request->task.input_fd,
                .out_fd = request->task.output_fd,
                .cancel_fd = request->cancel_fd,
                .patience_ms = SYNC_PATIENCE_MS,
                .deadline_ms = clock_now_ms() + SYNC_MAX_MS,
                .max_bytes = (uint64_t)REVIEW_MAX_TOTAL_GIB << 30 },
    };
    int r, saved = 0;

    if ((r = open_sync(&sync, error)) == 0 && (r = sync_scan_local(&sync, error)) == 0 &&
        (r = sync_scan_remote(&sync, error)) == 0) {
        r = (sync.flags & SYNC_PULL ? pull : push)(&sync, error);
        /* Saved after a failure too, for the files that were copied. But a first copy counts only once it is whole. */
        saved = r == 0 || !sync.is_first ? sync_state_save(&sync.state, request->task.folder_fd) : 0;
    }
    /* Shut the connection down, or the next sync would take the unread answers for its own. */
    if (sync.is_out_of_step) {
        shutdown(sync.io.in_fd, SHUT_RD);
        shutdown(sync.io.out_fd, SHUT_WR);
    }
    if (r == 0 && saved < 0)
        return error_set(error, saved, "record what was copied; free some space in the store");
    if (r == 0 && (sync.flags & SYNC_LAST) && !has_left_work(&sync.state.root))
        unlinkat(request->task.folder_fd, FOLDER_UNFETCHED, 0);
    sync_report_mentions(&sync);
    return r;
}
