#include "workspace/sync/vetting.h"

#include "base/attributes.h"
#include "base/fd.h"
#include "base/tree.h"
#include "workspace/git/lock.h"
#include "workspace/git/vet.h"
#include "workspace/sync/gate.h"
#include "workspace/sync/hold.h"

#include <stdio.h>

/* How long to wait for the host's git, which holds such a lock only for a moment. */
#define LOCK_PATIENCE_MS 1000
#define ARRIVAL_NAME WORKSPACE_DRAFT_PREFIX "-vetted"

struct vetted_file {
    struct sync *sync;
    struct sync_node *node;
    char path[PATH_MAX], lock[NAME_MAX + 1];
    int dir_fd;
    int lock_fd; /* the lock is ours while this is open */

    struct stat status; /* of the host's file, as are `stamp` and `host`; zeroed if there is none */
    struct stamp stamp;
    struct buf host, admitted;
};

static void vetted_file_close(struct vetted_file *file)
{
    if (file->lock_fd >= 0)
        unlinkat(file->dir_fd, file->lock, 0);
    fd_close(&file->lock_fd);
    fd_close(&file->dir_fd);
    buf_free(&file->host);
    buf_free(&file->admitted);
}

static int take_lock(struct vetted_file *file)
{
    const struct sync_node *node = file->node;

    if (!sync_whole_path(file->sync, node, file->path))
        return -ENAMETOOLONG;
    if ((file->dir_fd = tree_open_parent(file->sync->task->workspace_fd, sync_node_path(node).text)) < 0)
        return file->dir_fd;
    file->lock_fd = git_lock_take(file->dir_fd, node->name, LOCK_PATIENCE_MS, file->lock);
    return MIN(file->lock_fd, 0);
}

/* Also gives the lock, which is to become the file, the owner and the mode that this has or is to get. */
static int read_hosts(struct vetted_file *file)
{
    AUTO_CLOSE int fd = tree_open(file->dir_fd, file->node->name, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    struct stat folder;
    int r;

    if (fd == -ENOENT) {
        if (fstat(file->dir_fd, &folder) < 0 ||
            (geteuid() == 0 && fchown(file->lock_fd, folder.st_uid, folder.st_gid) < 0))
            return -errno;
        return fchmod(file->lock_fd, (file->node->remote_now.mode & ACCESSPERMS) | S_IRUSR) < 0 ? -errno : 0;
    }
    if (fd < 0 || fstat(fd, &file->status) < 0)
        return fd < 0 ? fd : -errno;
    if (!S_ISREG(file->status.st_mode))
        return -EINVAL;
    if ((r = stamp_take(fd, "", &file->stamp)) < 0 || (r = fd_read_all(fd, &file->host, STAND_IN_MAX_BYTES)) < 0 ||
        (r = attributes_keep(fd, file->lock_fd)) < 0)
        return r;
    return fchmod(file->lock_fd, file->status.st_mode & ACCESSPERMS) < 0 ? -errno : 0;
}

static int write_admitted(struct vetted_file *file, bool is_to_exist)
{
    const struct sync_node *node = file->node;
    int r = is_to_exist ? fd_write_all(file->lock_fd, buf_span(&file->admitted)) : 0;

    if (r < 0 || (is_to_exist && fsync(file->lock_fd) < 0))
        return r < 0 ? r : -errno;
    r = sync_gate_note_before(file->sync, node, file->dir_fd, file->status.st_mode ? &file->status : NULL,
                              !is_to_exist);
    if (r < 0)
        return r;
    if ((is_to_exist ? renameat(file->dir_fd, file->lock, file->dir_fd, node->name)
                     : unlinkat(file->dir_fd, node->name, 0)) < 0)
        return -errno;
    file->stamp = (struct stamp){ 0 };
    if (is_to_exist) {
        r = stamp_take(file->lock_fd, "", &file->stamp);
        fd_close(&file->lock_fd);
    }
    sync_gate_note_after(file->sync, node, file->dir_fd);
    return r < 0 ? r : flush_folder(file->dir_fd);
}

/* Points the swaps at where the same bytes are in the new file. One that it lacks makes the stand-in lossy. */
static void move_swaps(struct stand_in *stand_in, struct span from, struct span to)
{
    FOR_EACH (struct value_swap, swap, stand_in->swaps.items, stand_in->swaps.count) {
        struct span value = span_head(span_skip(from, swap->offset), swap->len);
        const char *found = memmem(to.data, to.len, value.data, value.len);

        stand_in->is_lossy |= !found;
        swap->offset = found ? (uint64_t)(found - to.data) : 0;
        swap->len = found ? value.len : 0;
    }
}

/* Whether the guest's version has nothing that the host's now lacks: 1, 0 or a negative errno. */
static int has_come_through(const struct vetted_file *file, struct vet_change change, bool is_current)
{
    const struct sync_node *node = file->node;
    struct span admitted = buf_span(&file->admitted);
    AUTO_BUF struct buf text = { 0 };
    int r = 0;

    if (change.is_removal || !file->stamp.mode)
        return change.is_removal && !file->stamp.mode;
    if (is_current && node->stand_in)
        r = stand_in_restore(change.after, &node->stand_in->swaps, admitted, &text);
    else
        buf_add(&text, change.after);
    if (r < 0 || text.failed)
        return r < 0 ? r : -ENOMEM;
    if (vet_is_same(file->path, buf_span(&text), admitted))
        return 1;
    if (is_current || node->is_held || !node->local.mode)
        return 0;
    /* The host has changed the file too, so ask what would have come through had it not. */
    change.host = change.before;
    buf_clear(&text);
    r = vet_admit(&file->sync->rules, &change, &text);
    return r <= 0 ? r : vet_is_same(file->path, buf_span(&text), change.after);
}

/* `is_current` if the host had not changed the file since the guest was given it. */
static int note_outcome(struct vetted_file *file, const struct vet_change *change, bool is_current)
{
    struct sync_node *node = file->node;
    int r;

    if (is_current && node->stand_in)
        move_swaps(node->stand_in, buf_span(&file->host), buf_span(&file->admitted));
    if ((r = has_come_through(file, *change, is_current)) < 0)
        return r;
    node->is_to_hold = r == 0;
    node->local_now = file->stamp;
    if (is_current)
        node->local = file->stamp;
    if (change->is_guests && node->given != GIVEN_STAND_IN)
        node->given = GIVEN_OWN;
    node->is_settled = !node->is_to_hold;
    node->is_stale = node->is_settled && !span_equal(change->after, buf_span(&file->admitted));
    if (!node->stand_in && (r = sync_node_keep_stand_in(node, &(struct stand_in){ 0 })) < 0)
        return r;
    buf_clear(&node->stand_in->content);
    buf_add(&node->stand_in->content, change->after);
    if (node->stand_in->content.failed)
        return -ENOMEM;
    if (node->is_settled)
        return sync_drop_held(file->sync, node);
    return node->is_held ? sync_note_base(file->sync, node, &node->local) : 0;
}

static int vet_under_lock(struct vetted_file *file, struct span after)
{
    const struct sync_node *node = file->node;
    bool is_current = stamp_equal(&file->stamp, &node->local), exists = file->stamp.mode;
    struct vet_change change = {
        .path = file->path,
        .host = buf_span(&file->host),
        .before = node->stand_in      ? buf_span(&node->stand_in->content)
                  : node->remote.mode ? buf_span(&file->host)
                                      : SPAN(""),
        .after = after,
        .host_exists = exists,
        .is_guests = !exists || (is_current && node->given == GIVEN_OWN),
        .is_removal = !node->remote_now.mode,
    };
    int is_to_exist = vet_admit(&file->sync->rules, &change, &file->admitted), r = MIN(is_to_exist, 0);

    if (r == 0 && (exists != (is_to_exist > 0) || (exists && !span_equal(change.host, buf_span(&file->admitted)))))
        r = write_admitted(file, is_to_exist > 0);
    return r < 0 ? r : note_outcome(file, &change, is_current);
}

static int vet(struct sync *sync, struct sync_node *node, struct span after, struct error *error)
{
    AUTO(vetted_file_close) struct vetted_file file = { sync, node, .dir_fd = -1, .lock_fd = -1 };
    int r = take_lock(&file);

    if (r == -EEXIST && !(sync->flags & SYNC_LAST))
        return sync_defer(sync, REASON_LOCKED, node);
    if (r == 0 && (r = read_hosts(&file)) == 0)
        r = vet_under_lock(&file, after);
    /* What cannot be vetted is held whole. */
    if (r == 0 || !(errno_is_scarcity(-r) || r == -ENOSPC || r == -EDQUOT || r == -EIO))
        return 0;
    return error_set(error, r, "write %.200s", sync_node_path(node).text);
}

static bool is_vetted(const struct sync_node *node)
{
    return node->verdict.writing == WRITING_VETTED && !node->is_guarded && !node->has_failed &&
           sync_node_changed_remote(node);
}

static int vet_removals(struct sync *sync, struct sync_node *node, struct error *error)
{
    int r = 0;

    if (!node->has_remote_change || node->verdict.must_stay)
        return 0;
    for (size_t i = 0; i < node->count && r == 0; i++)
        r = vet_removals(sync, node->children[i], error);
    if (r < 0 || node->remote_now.mode || !S_ISREG(node->local_now.mode) || !is_vetted(node))
        return r;
    r = vet(sync, node, SPAN(""), error);
    if (node->is_settled) {
        sync_node_forget(node);
        node->has_remote_change = false;
    }
    return r;
}

int sync_vet_removals(struct sync *sync, struct error *error)
{
    return vet_removals(sync, &sync->state.root, error);
}

static int ask_for_vetted(struct sync *sync, struct sync_node *node)
{
    int r = 0;

    if (!node->has_remote_change || node->has_failed)
        return 0;
    if (node->is_to_hold && is_vetted(node) && S_ISREG(node->remote_now.mode) &&
        node->remote_now.size <= STAND_IN_MAX_BYTES)
        return sync_ask(sync, SYNC_FRAME_GET, node);
    for (size_t i = 0; i < node->count && r == 0 && !node->is_to_hold; i++)
        r = ask_for_vetted(sync, node->children[i]);
    return r;
}

struct vetting {
    int scratch_fd;
    int failure; /* of writing; the answers that are left are still read */
    struct error *error;
};

static int take_vetted(struct sync *sync, struct sync_node *node, void *context)
{
    struct vetting *vetting = context;
    AUTO_SYNC_INBOX struct sync_inbox inbox = { .root_fd = vetting->scratch_fd, .is_scratch = true };
    AUTO_BUF struct buf after = { 0 };
    struct stamp sent;
    int r = sync_receive_file(&sync->io, &inbox, ARRIVAL_NAME, &sent);

    if (r < 0)
        return r;
    sync_inbox_place(&inbox);
    /* What has not come as a small regular file is held, which fetches it again. */
    if (vetting->failure || inbox.items[0].code || !S_ISREG(sent.mode) ||
        file_read(vetting->scratch_fd, ARRIVAL_NAME, &after, STAND_IN_MAX_BYTES) < 0)
        return 0;
    node->remote_now = sent;
    vetting->failure = vet(sync, node, buf_span(&after), vetting->error);
    return 0;
}

int sync_vet_changes(struct sync *sync, int scratch_fd, struct error *error)
{
    struct vetting vetting = { scratch_fd, .error = error };
    int r = ask_for_vetted(sync, &sync->state.root);

    if (r < 0 || (r = sync_go(sync, take_vetted, &vetting)) < 0)
        return sync_fail(r, error);
    return vetting.failure;
}
