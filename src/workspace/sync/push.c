#include "workspace/sync/push.h"

#include "base/fd.h"
#include "base/tree.h"
#include "workspace/git/commit_guard.h"
#include "workspace/sync/hold.h"
#include "workspace/sync/served_file.h"

static bool is_untouched_remote(const struct sync_node *node)
{
    if (node->is_skipped)
        return node->is_excluded || node->is_lock;
    for (size_t i = 0; i < node->count; i++)
        if (!is_untouched_remote(node->children[i]))
            return false;
    return !node->is_held && !sync_node_changed_remote(node);
}

static bool has_layer_change(const struct sync_node *node)
{
    for (size_t i = 0; i < node->count; i++)
        if (has_layer_change(node->children[i]))
            return true;
    return node->differs;
}

/* A regular file of the workspace that is being read. */
struct outgoing {
    char path[PATH_MAX];
    struct served_file file;
};

static void outgoing_close(struct outgoing *out)
{
    fd_close(&out->file.fd);
    served_file_free(&out->file);
}

static bool is_guests(const struct sync_node *node)
{
    return node->given == GIVEN_OWN && !sync_node_changed_local(node);
}

static int outgoing_open(struct sync *sync, struct sync_node *node, struct outgoing *out)
{
    int flags = node->verdict.reading == READING_HIDDEN || node->is_pipe ? O_PATH : O_RDONLY | O_NONBLOCK | O_NOCTTY;
    int fd = tree_open(sync->task->workspace_fd, sync_node_path(node).text, flags);
    struct path_verdict verdict;
    struct stat status;

    out->file = (struct served_file){ sync->judge, sync->values, out->path, fd, is_guests(node) };
    if (fd < 0 || !sync_whole_path(sync, node, out->path))
        return fd < 0 ? fd : -ENAMETOOLONG;

    if (fstat(fd, &status) < 0)
        return -errno;
    /* The next sync judges a file that has taken the place of the one that the scan found. */
    if (status.st_ino != node->local_now.inode)
        return -ESTALE;
    /* The scan may have come to a credential file's other name first. */
    if (status.st_nlink > 1 && node->verdict.reading == READING_PLAIN) {
        int r = judge_path(sync->judge, out->path, status.st_mode, &status, &verdict);

        if (r < 0)
            return r;
        node->verdict = verdict;
    }
    return served_file_open(&out->file, node->verdict);
}

static enum sync_given given_by(const struct sync_node *node, const struct served_file *file)
{
    if (file->is_stand_in)
        return GIVEN_STAND_IN;
    return file->is_guests ? GIVEN_OWN : node->verdict.is_shown ? GIVEN_UNJUDGED : GIVEN_PLAIN;
}

/* Whether a file that neither side has changed would now be served otherwise than it was. */
static bool is_served_otherwise(struct sync *sync, struct sync_node *node)
{
    bool has_new_values = sync->state.values_id != sync->task->values_id;
    AUTO(outgoing_close) struct outgoing out;

    out.file = (struct served_file){ .fd = -1 };
    if (!S_ISREG(node->local_now.mode))
        return false;
    if (node->given == GIVEN_STAND_IN)
        return has_new_values;
    if (node->verdict.writing == WRITING_VETTED && !node->stand_in)
        return true;
    if (node->verdict.reading == READING_PLAIN && !(has_new_values && sync->values) &&
        (node->given != GIVEN_UNJUDGED || node->verdict.is_shown))
        return false;
    if (outgoing_open(sync, node, &out) < 0 || served_file_search(&out.file) < 0 || out.file.is_stand_in)
        return true;
    node->given = given_by(node, &out.file);
    return false;
}

static bool is_due_to_send(struct sync *sync, struct sync_node *node)
{
    bool stays_folder = S_ISDIR(node->local_now.mode) && S_ISDIR(node->remote_now.mode);
    bool is_outdated = sync_node_changed_local(node) || node->is_stale;

    if (sync->flags & SYNC_RESET)
        return is_outdated || sync_node_changed_remote(node) || node->differs || is_served_otherwise(sync, node);
    /* With :cow, the guest goes on seeing what it wrote, as it would through a layer. */
    if ((sync->flags & SYNC_APART) && (stays_folder ? node->differs : has_layer_change(node)))
        return false;
    if (!is_outdated && (node->differs || !is_served_otherwise(sync, node)))
        return false;
    return stays_folder || is_untouched_remote(node);
}

/* Keeps what a pull will need: the values are not known then, and the host's file may have changed. */
static int note_given(struct sync *sync, struct sync_node *node, struct served_file *file)
{
    bool is_vetted = node->verdict.writing == WRITING_VETTED;
    int r;

    node->given = given_by(node, file);
    if ((r = sync_node_keep_stand_in(node, file->is_stand_in || is_vetted ? &file->stand_in : NULL)) < 0)
        return r;
    return file->is_stand_in && (sync->flags & SYNC_APART) ? sync_note_base(sync, node, &node->local_now) : 0;
}

/* Returns as sync_send_file() does. */
static int send_regular(struct sync *sync, struct sync_node *node)
{
    AUTO_TREE_STREAM struct tree_stream stream = sync_tree_stream(&sync->io);
    AUTO(outgoing_close) struct outgoing out;
    int r = outgoing_open(sync, node, &out);

    if (r == 0 && node->verdict.writing == WRITING_VETTED)
        r = served_file_load(&out.file);
    if (r < 0) {
        sync_status_put(&sync->io, -r, NULL);
        return errno_is_scarcity(-r) ? r : -r;
    }
    out.file.status.st_mode &= STAMP_MODE_BITS;
    sync_status_put(&sync->io, 0,
                    &(struct stamp){ out.file.status.st_mode, .size = (uint64_t)out.file.status.st_size });
    return (r = served_file_send(&out.file, &stream, "")) == 0 ? note_given(sync, node, &out.file) : r;
}

static int send_node(struct sync *sync, struct sync_node *node)
{
    uint32_t mode = node->local_now.mode;
    int r = sync_ask(sync, SYNC_FRAME_PUT, node);

    if (r < 0)
        return r;
    if (S_ISDIR(mode))
        return sync_send_folder(&sync->io, mode);
    r = S_ISREG(mode) ? send_regular(sync, node)
                      : sync_send_link(&sync->io, sync->task->workspace_fd, sync_node_path(node).text);
    if (r == EACCES)
        sync_mention(sync, REASON_UNREADABLE, node);
    node->has_failed = r != 0;
    if (r <= 0 || !(sync->flags & SYNC_RESET) || !node->remote_now.mode)
        return MIN(r, 0);
    /* What the copy has instead may be an earlier guest's. */
    node->remote_now = (struct stamp){ 0 };
    return sync_ask(sync, SYNC_FRAME_REMOVE, node);
}

static int send_removal(struct sync *sync, struct sync_node *node)
{
    node->local_now.mode = 0;
    return sync_ask(sync, SYNC_FRAME_REMOVE, node);
}

/* Handles a skipped path. Ignored files stay where the guest made them, so that a build need not start afresh. */
static int pass_over(struct sync *sync, struct sync_node *node)
{
    bool is_unwanted = node->remote.mode || node->is_lock || node->verdict.writing == WRITING_HELD || sync->is_first ||
                       (sync->flags & SYNC_APART);
    int r = 0;

    if ((sync->flags & SYNC_RESET) && node->remote_now.mode && is_unwanted)
        return send_removal(sync, node);
    /* The credential file has gone, for which alone this ignored path was sent. */
    if (node->given == GIVEN_STAND_IN && !node->local_now.mode && !node->is_held && node->remote_now.mode &&
        !sync_node_changed_remote(node))
        return send_removal(sync, node);
    if (node->is_excluded && node->remote.mode)
        sync_node_forget(node);
    for (size_t i = 0; i < node->count && r == 0 && node->is_searched; i++)
        r = pass_over(sync, node->children[i]);
    return r;
}

/* Whether the name or a link's target has a brokered value in it. A target that cannot be read may have one. */
static bool names_value(const struct sync *sync, const struct sync_node *node)
{
    char target[PATH_MAX];

    if (!sync->values || !node->local_now.mode)
        return false;
    if (value_mask_finds(sync->values, span_of(node->name)))
        return true;
    if (!S_ISLNK(node->local_now.mode))
        return false;

    AUTO_CLOSE int fd = tree_open(sync->task->workspace_fd, sync_node_path(node).text, O_PATH);
    ssize_t len = fd < 0 ? -1 : readlinkat(fd, "", target, sizeof(target));
    return len < 0 || value_mask_finds(sync->values, span_make(target, (size_t)len));
}

/* The copy is to lack such a file. If the guest makes one of its own there, that is a conflict. */
static int withhold(struct sync *sync, struct sync_node *node)
{
    if (node->remote_now.mode && ((sync->flags & SYNC_RESET) || (!node->differs && is_untouched_remote(node))))
        return send_removal(sync, node);
    if (!node->remote.mode)
        sync_node_forget(node);
    return 0;
}

static int push_folder(struct sync *sync, const struct sync_node *folder);

static int push_node(struct sync *sync, struct sync_node *node)
{
    uint32_t remote_mode = node->remote_now.mode;
    char path[PATH_MAX];
    int r = 0;

    if (node->is_skipped)
        return pass_over(sync, node);
    if (node->is_held)
        return 0;
    /* No warning names it, as that would print the value. */
    if (names_value(sync, node))
        return withhold(sync, node);
    if (node->verdict.reading == READING_REFUSED && !is_guests(node)) {
        if ((sync->flags & SYNC_RESET) && !node->is_excluded)
            sync_mention(sync, REASON_REFUSED, node);
        return withhold(sync, node);
    }
    if (sync->undo && !(sync->flags & SYNC_RESET) && !S_ISDIR(node->local_now.mode) && sync_node_changed_local(node) &&
        !node->verdict.is_rebuilt && sync_whole_path(sync, node, path))
        undo_log_note_hosts_change(sync->undo, path);
    if (!node->local_now.mode && !remote_mode) {
        sync_node_forget(node);
    } else if (is_due_to_send(sync, node)) {
        remote_mode = node->local_now.mode;
        r = remote_mode ? send_node(sync, node) : send_removal(sync, node);
    }
    return r == 0 && S_ISDIR(remote_mode) ? push_folder(sync, node) : r;
}

static int push_folder(struct sync *sync, const struct sync_node *folder)
{
    int r = 0;

    for (size_t i = 0; i < folder->count && r == 0; i++)
        r = push_node(sync, folder->children[i]);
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
        node->differs = node->is_stale = true;
        return 0;
    }
    if (S_ISREG(node->local_now.mode)) {
        for (size_t i = 0; i < node->count; i++)
            sync_node_forget(node->children[i]);
    } else if (S_ISDIR(node->local_now.mode)) {
        node->given = GIVEN_UNJUDGED;
    } else {
        sync_node_forget(node);
    }
    if (!node->local_now.mode)
        return 0;
    node->local = node->local_now;
    node->remote = written;
    node->differs = node->is_stale = node->digest.is_known = false;
    /* A failure is harmless: without a digest, the stamp decides whether the index has changed. */
    if (S_ISREG(node->local.mode) && node->given != GIVEN_STAND_IN && content_is_index(path.text))
        content_digest(sync->task->workspace_fd, path.text, &node->local, &node->digest);
    return 0;
}

static int note_stand_ins(struct sync *sync, struct commit_guard *guard, const struct sync_node *node)
{
    const struct stand_in *stand_in = node->given == GIVEN_STAND_IN && !node->is_in_git ? node->stand_in : NULL;
    char path[PATH_MAX];
    int r = 0;

    if (stand_in && sync_whole_path(sync, node, path)) {
        /* A large file with a brokered value was not kept. */
        bool is_large = buf_len(&stand_in->content) == 0 && stand_in->swaps.count;
        AUTO_CLOSE int fd =
            is_large ? tree_open(sync->task->workspace_fd, sync_node_path(node).text, O_RDONLY | O_NONBLOCK | O_NOCTTY)
                     : -1;

        r = S_ISREG(fd_type(fd)) ? commit_guard_note_masked(guard, path, fd, sync->values)
                                 : commit_guard_note_stand_in(guard, path, stand_in);
    }
    for (size_t i = 0; i < node->count && r == 0; i++)
        r = note_stand_ins(sync, guard, node->children[i]);
    return r;
}

/* Gives the caller what keeps the guest's git from committing a stand-in. */
static int list_stand_ins(struct sync *sync, struct error *error)
{
    struct commit_guard *guard = NULL;
    int r;

    if ((r = commit_guard_open(&sync->rules, &guard)) == 0 &&
        (r = note_stand_ins(sync, guard, &sync->state.root)) == 0 &&
        (r = commit_guard_make_file(guard, COMMIT_GUARD_EXCLUDES, &sync->result->git_excludes)) == 0)
        r = commit_guard_make_file(guard, COMMIT_GUARD_STAND_INS, &sync->result->git_stand_ins);
    commit_guard_free(guard);
    if (r == -ENOSPC)
        return error_refuse(error, "too many files have credentials to keep them all out of the guest's commits; name "
                                   "their folders with --hide");
    return r < 0 ? sync_fail(r, error) : 0;
}

int sync_push(struct sync *sync, struct error *error)
{
    struct push_refusal refusal = { 0 };
    int r;

    stamp_await_safe_time(sync->safe_ms);
    if ((r = push_folder(sync, &sync->state.root)) < 0 || (r = sync_go(sync, take_result, &refusal)) < 0)
        return sync_fail(r, error);
    if (refusal.node)
        return error_set(error, -refusal.code,
                         "write %.200s in the workspace's copy; check that its disk or volume has room, and "
                         "that the guest's user may write there",
                         sync_node_path(refusal.node).text);
    sync->state.values_id = sync->task->values_id;
    return list_stand_ins(sync, error);
}
