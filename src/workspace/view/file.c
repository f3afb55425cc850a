#include "workspace/view/file.h"

#include "base/text.h"
#include "workspace/view/hold.h"
#include "workspace/view/saving.h"
#include "workspace/view/top.h"
#include "workspace/view/vetting.h"

/* The handle of an open that needs no closing: one of the replay's, or of a made-up file. */
#define NO_HANDLE 0
#define SEND_AHEAD_MAX_BYTES (32 * KIB)
/* How often a change starts again for a value that the host has just written. The second try holds the file. */
#define CHANGE_MAX_TRIES 3

static bool opens_for_writing(int flags)
{
    return (flags & O_ACCMODE) != O_RDONLY;
}

int file_attach(struct view *view, struct view_node *node, int fd, int flags)
{
    AUTO_CLOSE int own_fd = fd;

    if (!node->file) {
        /* The server reads whatever it writes, to search and to save it. */
        if (own_fd < 0)
            own_fd = node_open(view, node, S_ISREG(node->mode) ? O_RDONLY : O_PATH, &(struct stat){ 0 });
        if (own_fd < 0 || !(node->file = calloc(1, sizeof(*node->file))))
            return own_fd < 0 ? own_fd : -ENOMEM;
        node->file->fd = fd_take(&own_fd);
        node->file->is_writable = fd >= 0 && opens_for_writing(flags);
        node->file->verdict = (struct path_verdict){ READING_HIDDEN, .writing = WRITING_REFUSED };
        node->file->locks = FILE_LOCKS_INIT;
    }
    node->file->handle_count++;
    return 0;
}

void file_detach(struct view *view, struct view_node *node)
{
    struct open_file *file = node->file;
    struct judgement judgement;

    if (--file->handle_count)
        return;
    /* What the host has written since the guest's last change is not the guest's to undo. */
    if (file->was_changed && !node->is_held && fstat(file->fd, &judgement.status) == 0 &&
        (!node_observe(node, &judgement.status) || node->is_guests) &&
        node_judge(view, node, &judgement.status, &judgement.verdict, judgement.path) == 0)
        saving_after_file(view, &judgement, &judgement.status);
    locks_free(&file->locks);
    fd_close(&file->fd);
    node->file = NULL;
    if (file->was_changed && file->verdict.is_index)
        vetting_settle_index(view, node);
    if (file->before) {
        vetting_settle(view, node, buf_span(file->before));
        buf_free(file->before);
        free(file->before);
    }
    free(file);
    node_release(view, node);
}

void file_close_all(struct view *view)
{
    for (size_t i = 0; i < view->nodes.id_count; i++) {
        struct view_node *node = view->nodes.by_id[i];

        if (node && node->file) {
            node->file->handle_count = 1;
            file_detach(view, node);
        }
    }
}

static int make_writable(struct view *view, struct view_node *node)
{
    if (node->file->is_writable)
        return 0;

    int fd = node_open(view, node, O_RDWR, &(struct stat){ 0 });
    if (fd < 0)
        return fd;
    fd_close(&node->file->fd);
    node->file->fd = fd;
    node->file->is_writable = true;
    return 0;
}

static int keep_before(struct view *view, struct view_node *node)
{
    struct open_file *file = node->file;

    if (file->before || file->verdict.writing != WRITING_VETTED)
        return 0;
    if (!(file->before = calloc(1, sizeof(*file->before))))
        return -ENOMEM;
    if (vetting_read(view, node, file->before) < 0) {
        buf_free(file->before);
        free(TAKE(file->before));
    }
    return 0;
}

int file_note_made(struct view *view, struct view_node *node)
{
    node->file->was_changed = true;
    return keep_before(view, node);
}

/* The bytes that a change replaces. A truncation has none, at the new size. */
struct change_range {
    uint64_t start, len;
    bool is_write;
    bool appends; /* is asked for, or found to be the same */
};

/*
 * A snapshot shows whether the host has written a credential file in the same moment as the guest. Of one that is too
 * large for that, only the size does, and only after an append. Returns whether the change must be held for that.
 */
static int outgrows_snapshot(struct view *view, struct view_node *node, const struct change_range *range,
                             struct judgement *judgement)
{
    uint64_t end = (range->appends ? node->seen.size : range->start) + range->len;

    if (judgement->verdict.reading == READING_PLAIN || !end || (node->snapshot && end <= STAND_IN_MAX_BYTES))
        return 0;
    return !range->appends ? 1 : node->snapshot ? content_judge(view, node, true, judgement) : 0;
}

static int prepare_change(struct view *view, struct view_node *node, struct change_range *range)
{
    enum copy_flags flags = range->is_write || range->start + range->len ? 0 : COPY_EMPTY;
    struct judgement judgement;
    int r = content_judge(view, node, false, &judgement);

    /* Otherwise it would land on whatever the host adds meanwhile. */
    range->appends |= range->is_write && !node->is_held && !node->is_hidden && range->start == node->seen.size &&
                      !content_is_replaced(node);
    if (r < 0 || judgement.verdict.writing == WRITING_REFUSED || (r = keep_before(view, node)) < 0)
        return r < 0 ? r : -EROFS;
    if (!node->is_held) {
        r = judgement.verdict.writing != WRITING_THROUGH || judgement.verdict.is_index
                ? 1
                : outgrows_snapshot(view, node, range, &judgement);
        if (r == 0)
            r = content_is_stand_in(view, node, &judgement);
        if (r < 0 || (r > 0 && (r = hold_node(view, node, &judgement, flags)) < 0))
            return r;
    }
    if ((r = make_writable(view, node)) == 0 && !node->is_held)
        r = saving_before_write(view, node, &judgement);
    node->file->was_changed |= r == 0;
    return r;
}

/* Is asked before each change, since either side may have made the file something else while it was open. */
static int begin_change(struct view *view, struct view_node *node, struct change_range *range)
{
    if (!node || !node->file)
        return -EBADF;
    /* A search and a saving take long, and a stamp can miss a write. So look last where a value would be cut. */
    for (int tries = 0; tries < CHANGE_MAX_TRIES; tries++) {
        int r = prepare_change(view, node, range);

        if (r < 0 || node->is_held || range->appends)
            return r;
        if ((r = content_has_value_at(view, node, range->start)) == 0 && range->len)
            r = content_has_value_at(view, node, range->start + range->len);
        if (r <= 0)
            return r;
        node_doubt(node);
    }
    return -EBUSY;
}

/* If the file has another size than the change should have left, the host has written it in the same moment. */
static void end_change(struct view *view, struct view_node *node, uint64_t offset, struct span bytes, uint64_t size)
{
    struct stat status;

    content_follow_change(view, node, offset, bytes, size);
    if (fstat(node->file->fd, &status) == 0)
        node_accept(node, &status);
    if (node->seen.size != size) {
        node_doubt(node);
        replay_drop_pages(view, node);
    }
}

int file_truncate(struct view *view, struct view_node *node, uint64_t size)
{
    int r = file_attach(view, node, -1, 0);

    if (r < 0)
        return r;
    if ((r = begin_change(view, node, &(struct change_range){ size })) == 0)
        r = ftruncate(node->file->fd, (off_t)size) < 0 ? -errno : 0;
    if (r == 0)
        end_change(view, node, 0, SPAN(""), size);
    file_detach(view, node);
    return r;
}

static int refuse(struct view *view, struct view_node *node, const char *path)
{
    AUTO_BUF struct buf text = { 0 };

    if (node->was_named)
        return -EACCES;
    node->was_named = true;
    text_add_plain(&text, span_of(path));
    buf_add_string(&text, " may hold credentials, and a stand-in would mislead the tool that reads it, so the guest "
                          "cannot open it; to allow that, add --show with its path");
    view_warn(view, buf_string(&text));
    return -EACCES;
}

static int check_open(struct view *view, struct view_node *node, int flags)
{
    struct judgement judgement;
    int r = content_judge(view, node, true, &judgement);

    if (r < 0 || (node->is_refused && !(flags & O_TRUNC)))
        return r < 0 ? r : refuse(view, node, judgement.path);
    if (flags & O_TRUNC)
        return file_truncate(view, node, 0);
    if (!opens_for_writing(flags))
        return 0;
    if (judgement.verdict.writing == WRITING_REFUSED)
        return -EROFS;
    /* The host may refuse what the kernel has allowed, and programs expect to hear that now. */
    return judgement.verdict.writing == WRITING_THROUGH && !content_is_replaced(node) ? make_writable(view, node) : 0;
}

/*
 * Gives the kernel a small file's content before it asks, which spares a round trip. The kernel would wait for a page
 * that a reader has locked, so this is only for a file that has never been open.
 */
static bool send_ahead(struct view *view, struct view_node *node)
{
    off_t size = content_size(node, (off_t)node->seen.size);
    struct span bytes;

    if (size == 0 || size > (off_t)SEND_AHEAD_MAX_BYTES ||
        content_serve(view, node, node->file->fd, 0, (size_t)size, &bytes) < 0 || !node->is_cached ||
        (off_t)bytes.len != size)
        return false;

    struct fuse_bufvec vector = FUSE_BUFVEC_INIT(bytes.len);
    vector.buf[0].mem = (void *)bytes.data;
    return fuse_lowlevel_notify_store(view->session, node->id, 0, &vector, 0) == 0;
}

int file_complete_open(struct view *view, struct view_node *node, struct fuse_file_info *info)
{
    int r = check_open(view, node, info->flags);

    if (r < 0) {
        file_detach(view, node);
        return r;
    }
    info->fh = ++view->handle_count;
    info->keep_cache = node->is_cached && node->names && watch_lifetime(node->names->parent) > 0;
    node->is_cached = true;
    if (!node->was_opened && !opens_for_writing(info->flags))
        info->keep_cache = send_ahead(view, node);
    node->was_opened = true;
    /* Such a handle cannot be mapped. Past the page cache, the kernel does not ask for capabilities at each write. */
    info->direct_io = (info->flags & O_ACCMODE) == O_WRONLY;
    /*
     * Only a flush says which process has closed a file, and so lost its POSIX locks. Without one, they go with the
     * handle's last user instead. That spares a round trip for the kinds of open that seldom take such locks.
     */
    info->noflush = !node->file->locks.list &&
                    (!opens_for_writing(info->flags) || (info->flags & (O_ACCMODE | O_EXCL)) == (O_WRONLY | O_EXCL));
    return 0;
}

/* To write a ghost, overlayfs lists its attributes and copies it up, empty as it is. Nobody else may open one. */
static bool is_copying_ghost(fuse_req_t request, struct view_node *node)
{
    return node->follows_name && node->lister == fuse_req_ctx(request)->pid && node->lister &&
           node_stat(fuse_req_userdata(request), node, &(struct stat){ 0 }) == -ESTALE;
}

/*
 * The host has replaced the file, and the kernel has yet to hear of that. On ESTALE it looks the name up and tries once
 * more, so whoever comes back to this file has used no name, but /proc/self/fd.
 */
static bool is_opened_by_stale_name(fuse_req_t request, struct view_node *node)
{
    const struct view *view = fuse_req_userdata(request);
    pid_t pid = fuse_req_ctx(request)->pid;

    if (node->names || !view->replay.first || view->roots[node->root].only)
        return false;
    if (!node->file)
        return true;

    bool is_back = pid && node->file->refused_opener == pid;
    node->file->refused_opener = is_back ? 0 : pid;
    return !is_back;
}

static void open_handle(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    struct view *view = fuse_req_userdata(request);
    struct view_node *node = node_by_id(view, id);
    int r = 0;

    info->fh = NO_HANDLE;
    if (!node) {
        r = top_open(view, id, info);
    } else if (replay_is_asking(view, request)) {
        info->noflush = true; /* and without `keep_cache`, the kernel drops the file's pages */
    } else if (is_copying_ghost(request, node)) {
        info->noflush = info->keep_cache = true;
    } else if (is_opened_by_stale_name(request, node)) {
        r = -ESTALE;
    } else if ((r = file_attach(view, node, -1, 0)) == 0) {
        r = file_complete_open(view, node, info);
    }
    if (r < 0)
        reply_status(request, r == -ESTALE && node && node->follows_name ? -ENOENT : r);
    else
        fuse_reply_open(request, info);
}

static struct view_node *open_node_of(fuse_req_t request, fuse_ino_t id)
{
    struct view_node *node = node_by_id(fuse_req_userdata(request), id);

    return node && node->file ? node : NULL;
}

static void read_bytes(fuse_req_t request, fuse_ino_t id, size_t len, off_t offset, struct fuse_file_info *info)
{
    struct view *view = fuse_req_userdata(request);
    struct view_node *node = open_node_of(request, id);
    struct span bytes;
    int r = offset < 0 || len > VIEW_MAX_IO_BYTES ? -EINVAL
            : node ? content_serve(view, node, node->file->fd, (uint64_t)offset, len, &bytes)
                   : top_read(view, id, (uint64_t)offset, len, &bytes);

    (void)info;
    if (r < 0)
        reply_status(request, r);
    else
        fuse_reply_buf(request, bytes.data, bytes.len);
}

static void write_bytes(fuse_req_t request, fuse_ino_t id, const char *data, size_t len, off_t offset,
                        struct fuse_file_info *info)
{
    struct view *view = fuse_req_userdata(request);
    struct view_node *node = open_node_of(request, id);
    /* The kernel's idea of the end may be behind what the host has appended. */
    struct change_range range = { (uint64_t)offset, len, true, (info->flags & O_APPEND) && !info->writepage };
    int r = offset < 0 ? -EINVAL : begin_change(view, node, &range);
    bool appends = range.appends;
    ssize_t count =
        r < 0 ? 0 : pwritev2(node->file->fd, &(struct iovec){ (void *)data, len }, 1, offset, appends ? RWF_APPEND : 0);

    if (r < 0 || count < 0) {
        reply_status(request, r < 0 ? r : -errno);
        return;
    }
    uint64_t at = appends ? node->seen.size : (uint64_t)offset;
    end_change(view, node, at, span_make(data, (size_t)count), MAX(node->seen.size, at + (uint64_t)count));
    if (at != (uint64_t)offset)
        replay_drop_pages(view, node);
    fuse_reply_write(request, (size_t)count);
}

static void allocate(fuse_req_t request, fuse_ino_t id, int mode, off_t offset, off_t len, struct fuse_file_info *info)
{
    struct view *view = fuse_req_userdata(request);
    struct view_node *node = open_node_of(request, id);
    struct change_range range = { (uint64_t)offset, (uint64_t)len };
    int r = offset < 0 || len <= 0 ? -EINVAL : begin_change(view, node, &range);
    struct stat status;

    (void)info;
    /* A snapshot follows only writes and truncations. Callers fall back on those. */
    if (r == 0 && node->snapshot)
        r = -EOPNOTSUPP;
    if (r == 0) {
        r = fallocate(node->file->fd, mode, offset, len) < 0 ? -errno : 0;
        if (fstat(node->file->fd, &status) == 0 &&
            (uint64_t)status.st_size <=
                MAX(node->seen.size, mode & FALLOC_FL_KEEP_SIZE ? 0 : (uint64_t)offset + (uint64_t)len))
            node_accept(node, &status);
    }
    reply_status(request, r);
}

static void seek(fuse_req_t request, fuse_ino_t id, off_t offset, int whence, struct fuse_file_info *info)
{
    struct view_node *node = open_node_of(request, id);
    off_t found = -1;

    (void)info;
    errno = EINVAL;
    if (node && !node->snapshot && !node->is_hidden)
        found = lseek(node->file->fd, offset, whence);
    else if (node && (errno = ENXIO, offset < content_size(node, 0)))
        found = whence == SEEK_DATA ? offset : content_size(node, 0);
    if (found < 0)
        reply_status(request, -errno);
    else
        fuse_reply_lseek(request, found);
}

static void synchronize(fuse_req_t request, fuse_ino_t id, int only_data, struct fuse_file_info *info)
{
    struct view *view = fuse_req_userdata(request);
    struct view_node *node = node_by_id(view, id);

    (void)info;
    if (!node || node->is_hidden) {
        reply_status(request, 0);
        return;
    }
    AUTO_CLOSE int folder_fd = node->file ? -1 : node_open(view, node, O_RDONLY | O_DIRECTORY, &(struct stat){ 0 });
    int fd = node->file ? node->file->fd : folder_fd;
    reply_status(request, fd == -ESTALE ? 0 : fd < 0 ? fd : (only_data ? fdatasync(fd) : fsync(fd)) < 0 ? -errno : 0);
}

static void flush_handle(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    struct view_node *node = open_node_of(request, id);

    if (node)
        locks_drop(node, LOCKS_OF_OWNER, info->lock_owner);
    reply_status(request, 0);
}

static void release_handle(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    struct view *view = fuse_req_userdata(request);
    struct view_node *node = open_node_of(request, id);

    if (node && info->fh != NO_HANDLE) {
        locks_drop(node, LOCKS_OF_HANDLE, info->fh);
        file_detach(view, node);
    }
    reply_status(request, 0);
}

void file_add_operations(struct fuse_lowlevel_ops *operations)
{
    operations->open = open_handle;
    operations->read = read_bytes;
    operations->write = write_bytes;
    operations->fallocate = allocate;
    operations->lseek = seek;
    operations->fsync = synchronize;
    operations->fsyncdir = synchronize;
    operations->flush = flush_handle;
    operations->release = release_handle;
}
