#include "backend/kubernetes/guest/rootfs_delta.h"

#include "backend/kubernetes/protocol.h"
#include "base/fd.h"
#include "base/tree.h"
#include "proto/tree_stream.h"

#define MODE_BITS 07777

static bool is_mount(int dir_fd, const char *name)
{
    AUTO_CLOSE int fd = tree_open_in_root(dir_fd, name, O_PATH | O_NOFOLLOW);

    return fd == -EXDEV;
}

/* Adds the `needed` mode bits to a file, as root without capabilities obeys modes too. Returns whether it did. */
static bool unlock(int dir_fd, const char *name, const struct stat *status, mode_t needed)
{
    return status->st_uid == geteuid() && (status->st_mode & needed) != needed &&
           fchmodat(dir_fd, name, (status->st_mode & MODE_BITS) | needed, AT_SYMLINK_NOFOLLOW) == 0;
}

/* Whether a file is unchanged. The ctime is reliable for this, as no program can set it. */
static bool is_same(const struct stat *a, const struct stat *b)
{
    return a->st_mode == b->st_mode && a->st_size == b->st_size && a->st_ctim.tv_sec == b->st_ctim.tv_sec &&
           a->st_ctim.tv_nsec == b->st_ctim.tv_nsec && a->st_mtim.tv_sec == b->st_mtim.tv_sec &&
           a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

/* The walk's first tree is the guest's root, and the other is the image. */
static int save_folder(const struct walk_entry *entry, const struct stat *status, enum tree_kind kind)
{
    struct tree_stream *stream = entry->folder->walk->context;
    AUTO_CLOSE int fd = tree_open_folder(entry->folder->fd, entry->name);
    AUTO_CLOSE int original_fd = tree_open_folder(entry->folder->other_fd, entry->name);
    int r;

    if (fd < 0 || faccessat(fd, ".", X_OK, 0) < 0)
        return fd < 0 ? fd : -errno;
    if (original_fd >= 0 && faccessat(original_fd, ".", X_OK, 0) < 0)
        fd_close(&original_fd);
    if ((r = tree_send_head(stream, kind, entry->name, status)) < 0)
        return r;
    /* A folder that was removed meanwhile still needs its end, or every later entry would be saved inside it. */
    r = walk_into(entry, fd, original_fd, NULL);
    return r < 0 && r != -ENOENT ? r : tree_send_end(stream);
}

static int save_entry(struct walk *walk, const struct walk_entry *entry)
{
    int dir_fd = entry->folder->fd, image_fd = entry->folder->other_fd;
    const char *name = entry->name;
    struct stat status = { 0 }, original = { 0 };
    bool was_there = fstatat(image_fd, name, &original, AT_SYMLINK_NOFOLLOW) == 0;

    if (fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0 && errno != ENOENT)
        return -errno;

    bool is_folder = S_ISDIR(status.st_mode), is_changed = !is_same(&status, &original);
    if ((!is_changed && !is_folder) || is_mount(dir_fd, name) || (was_there && is_mount(image_fd, name)))
        return 0;
    if (!is_folder && !S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode))
        return was_there ? tree_send_head(walk->context, TREE_GONE, name, &status) : 0;

    bool is_ours = status.st_uid == geteuid();
    bool is_unlocked = unlock(dir_fd, name, &status, is_folder ? S_IRUSR | S_IXUSR : S_IRUSR);
    int r = is_folder ? save_folder(entry, &status, is_changed && is_ours ? TREE_FOLDER : TREE_PASSAGE)
                      : tree_send_entry(walk->context, entry, &status);
    if (is_unlocked && fchmodat(dir_fd, name, status.st_mode & MODE_BITS, AT_SYMLINK_NOFOLLOW) < 0 && r == 0)
        r = -errno;
    /* Skip another user's file, which the guest cannot read either, and a file that an unpaused guest just removed. */
    return (r == -EACCES && !is_ours) || r == -ENOENT ? 0 : r;
}

int rootfs_delta_save(struct frame_io *io, int root_fd, int image_fd, struct error *error)
{
    AUTO_TREE_STREAM struct tree_stream stream = { io, POD_ROOTFS_DELTA };
    AUTO_WALK struct walk walk = { .visit = save_entry, .context = &stream };
    int r = walk_tree(&walk, root_fd, image_fd, NULL);

    if (r == -EMLINK)
        return error_report(error, r, "%.200s is more than %d folders deep; remove it", buf_string(&walk.path),
                            WALK_MAX_DEPTH);
    if (r < 0 || (r = tree_send_end(&stream)) < 0)
        return error_set(error, r, "save %.300s", buf_string(&walk.path));
    return 0;
}

/* Below, a negative `dir_fd` stands for a part of the tree that is passed over. */

/* In place if the file cannot be replaced: the file may be the guest's to write, in a folder that is not. */
static int open_to_write(int dir_fd, const char *name)
{
    struct stat status;
    bool is_plain = fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(status.st_mode);
    int fd = tree_remove(dir_fd, name);

    if (fd == 0 && (fd = openat(dir_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) < 0)
        return -errno;
    return fd < 0 && is_plain ? tree_open(dir_fd, name, O_WRONLY | O_TRUNC) : fd;
}

/* EPERM is for another user's file, whose mode and time stay as they are. */
static int set_mode_and_time(int fd, const struct tree_record *head)
{
    const struct timespec times[] = { head->modified, head->modified };

    return (futimens(fd, times) < 0 || fchmod(fd, head->mode) < 0) && errno != EPERM ? -errno : 0;
}

static int restore_file(struct tree_stream *stream, int dir_fd, const struct tree_arrival *file)
{
    AUTO_CLOSE int fd = dir_fd < 0 ? -1 : open_to_write(dir_fd, file->name);
    int r = dir_fd >= 0 && fd < 0 ? fd : tree_receive_data(stream, fd, UINT64_MAX);

    return r == 0 && fd >= 0 ? set_mode_and_time(fd, &file->head) : r;
}

static int restore_folder(struct tree_stream *stream, int dir_fd, const struct tree_arrival *folder)
{
    bool is_passage = folder->head.kind == TREE_PASSAGE;
    const char *name = folder->name;
    struct stat status = { 0 };
    int r = 0;

    if (dir_fd >= 0 && (fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISDIR(status.st_mode))) {
        if ((r = tree_remove(dir_fd, name)) == 0 && mkdirat(dir_fd, name, S_IRWXU) < 0)
            r = -errno;
        status.st_mode = 0;
    }
    /* A passage that cannot be made may be a folder that the runtime made on the way to a mount. */
    if (r < 0 && (r != -EACCES || !is_passage))
        return r;

    bool is_unlocked = status.st_mode && unlock(dir_fd, name, &status, S_IRWXU);
    AUTO_CLOSE int fd = dir_fd < 0 || r < 0 ? -ENOENT : tree_open_folder(dir_fd, name);
    if (fd < 0 && fd != -ENOENT && !is_passage)
        return fd;
    if ((r = tree_receive_entries(stream, folder, fd)) < 0)
        return r;
    return fd >= 0 && (!is_passage || is_unlocked || !status.st_mode) ? set_mode_and_time(fd, &folder->head) : 0;
}

static int restore_link(const struct tree_arrival *link)
{
    const struct timespec times[] = { link->head.modified, link->head.modified };
    int r = tree_remove(link->dir_fd, link->name);

    if (r == 0 && (symlinkat(link->target, link->dir_fd, link->name) < 0 ||
                   utimensat(link->dir_fd, link->name, times, AT_SYMLINK_NOFOLLOW) < 0))
        return -errno;
    return r;
}

/* -EBUSY at a mount: removing a folder above one would go on into it, and empty a volume or the workspace. */
static int refuse_mount(struct walk *walk, const struct walk_entry *entry)
{
    struct stat status;

    (void)walk;
    if (entry->listed && is_mount(entry->folder->fd, entry->name))
        return -EBUSY;
    if (fstatat(entry->folder->fd, entry->name, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISDIR(status.st_mode))
        return 0;
    unlock(entry->folder->fd, entry->name, &status, S_IRWXU);

    int r = walk_descend(entry, NULL);
    return r == -EBUSY || errno_is_scarcity(-r) ? r : 0;
}

static int restore_entry(struct tree_stream *stream, const struct tree_arrival *arrival)
{
    AUTO_WALK struct walk mount_search = { .visit = refuse_mount };
    int dir_fd = arrival->dir_fd >= 0 && is_mount(arrival->dir_fd, arrival->name) ? -1 : arrival->dir_fd;
    enum tree_kind kind = arrival->head.kind;
    int r;

    if (kind == TREE_FOLDER || kind == TREE_PASSAGE)
        return restore_folder(stream, dir_fd, arrival);
    if (dir_fd >= 0 && (r = walk_one(&mount_search, dir_fd, arrival->name, NULL)) < 0)
        return r;
    if (kind == TREE_FILE)
        return restore_file(stream, dir_fd, arrival);
    return dir_fd < 0 ? 0 : kind == TREE_LINK ? restore_link(arrival) : tree_remove(dir_fd, arrival->name);
}

int rootfs_delta_restore(struct frame_io *io, int root_fd, struct error *error)
{
    AUTO_TREE_STREAM struct tree_stream stream = {
        .io = io,
        .frame_type = POD_ROOTFS_DELTA,
        .write = restore_entry,
        .kinds = TREE_KIND_BIT(TREE_FOLDER) | TREE_KIND_BIT(TREE_PASSAGE) | TREE_KIND_BIT(TREE_FILE) |
                 TREE_KIND_BIT(TREE_LINK) | TREE_KIND_BIT(TREE_GONE),
        .mode_mask = MODE_BITS,
    };
    int r = tree_receive_entries(&stream, NULL, root_fd);
    bool is_damaged = stream.has_ended || r == -EPROTO || r == -EMLINK;
    const char *path = buf_string(&stream.path);

    while (!stream.has_ended)
        tree_record_get(&stream, &(struct tree_record){ 0 });
    if (is_damaged)
        return error_report(error, -EBADMSG,
                            "the saved files are damaged; start from another snapshot, or from the image");
    if (r == -EBUSY)
        return error_report(
            error, r, "the saved files have no folder %.300s, but something is mounted in it; mount that elsewhere",
            path);
    if (r < 0)
        return error_set(error, r, "restore %.300s%s", path,
                         r == -EACCES || r == -EPERM ? "; run it as the user that saved it" : "");
    return 0;
}
