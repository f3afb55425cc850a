#include "workspace/record/saved_file.h"

#include "base/fd.h"
#include "base/tree.h"
#include "base/walk.h"
#include "base/wire.h"

#include <limits.h>
#include <linux/fs.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/xattr.h>

#define COPY_BYTES (64 * KIB)

int saved_file_clone(int from_fd, int to_fd)
{
    return ioctl(to_fd, FICLONE, from_fd) < 0 ? -errno : 0;
}

/* Stops early if the file has shrunk. */
static int copy_range(int from_fd, int to_fd, off_t at, off_t end)
{
    char bytes[COPY_BYTES];
    bool is_in_kernel = true;

    while (at < end) {
        size_t len = (size_t)(end - at);
        ssize_t n = is_in_kernel ? copy_file_range(from_fd, &(off_t){ at }, to_fd, &(off_t){ at }, len, 0) : -1;

        if (n < 0) {
            is_in_kernel = false;
            if ((n = pread(from_fd, bytes, MIN(len, sizeof(bytes)), at)) > 0)
                n = pwrite(to_fd, bytes, (size_t)n, at);
        }
        if (n == 0)
            return 0;
        if (n < 0 && errno != EINTR)
            return -errno;
        at += MAX(n, 0);
    }
    return 0;
}

static int copy_data(int from_fd, int to_fd, off_t size)
{
    int r = 0;

    for (off_t at = 0, end = 0; r == 0 && end < size; at = end) {
        off_t data = lseek(from_fd, at, SEEK_DATA);

        if (data < 0 && errno == ENXIO)
            break;
        end = data < 0 ? -1 : lseek(from_fd, data, SEEK_HOLE);
        end = end <= at ? size : MIN(end, size);
        r = copy_range(from_fd, to_fd, MAX(data, at), end);
    }
    return r;
}

int saved_file_copy(int from_fd, int to_fd)
{
    struct stat status;

    if (fstat(from_fd, &status) < 0)
        return -errno;

    off_t offset = lseek(from_fd, 0, SEEK_CUR);
    int r = copy_data(from_fd, to_fd, status.st_size);
    lseek(from_fd, offset, SEEK_SET);
    return r == 0 && ftruncate(to_fd, status.st_size) < 0 ? -errno : r;
}

/* The names of the extended attributes, each with its NUL. Asks for the size first, as most files have none. */
static int list_attributes(const char *path, bool follows, struct buf *out)
{
    ssize_t (*list)(const char *, char *, size_t) = follows ? listxattr : llistxattr;
    ssize_t len = list(path, NULL, 0);
    char *names = len > 0 ? buf_reserve(out, XATTR_LIST_MAX) : NULL;

    if (names && (len = list(path, names, XATTR_LIST_MAX)) > 0)
        buf_commit(out, (size_t)len);
    return len < 0 && errno != ENOTSUP ? -errno : buf_status(out);
}

int saved_file_read_details(int dir_fd, const char *name, mode_t mode, struct buf *out)
{
    AUTO_BUF struct buf names = { 0 };
    AUTO_BUF struct buf value = { 0 };
    char path[PATH_MAX];
    ssize_t len = S_ISLNK(mode) ? readlinkat(dir_fd, name, path, sizeof(path)) : 0;

    if (len < 0)
        return -errno;
    if (len > 0) {
        wire_put_blob(out, span_make(path, (size_t)len));
        return buf_status(out);
    }
    snprintf(path, sizeof(path), "%s%s%s", fd_path(dir_fd).text, name[0] ? "/" : "", name);

    int r = list_attributes(path, !name[0], &names);
    char *bytes = buf_len(&names) ? buf_reserve(&value, XATTR_SIZE_MAX) : NULL;
    if (r < 0 || !bytes)
        return r < 0 ? r : buf_status(&value);
    wire_put_blob(out, SPAN(""));
    FOR_EACH_PART (key, buf_span(&names), '\0') {
        if ((len = (name[0] ? lgetxattr : getxattr)(path, key.data, bytes, XATTR_SIZE_MAX)) >= 0) {
            wire_put_blob(out, key);
            wire_put_blob(out, span_make(bytes, (size_t)len));
        }
    }
    return buf_status(out);
}

struct span saved_file_target(struct span details)
{
    struct reader reader = reader_of(details);

    return wire_get_blob(&reader);
}

/* The system gives labels, and a file's capabilities are not ours to give back. */
static bool is_restored(struct span key)
{
    return span_starts(key, "user.") || span_starts(key, "system.posix_acl_");
}

int saved_file_write_details(int fd, struct span details)
{
    AUTO_BUF struct buf names = { 0 };
    struct reader reader = reader_of(details);
    char name[XATTR_NAME_MAX + 1];
    int r = list_attributes(fd_path(fd).text, true, &names);

    FOR_EACH_PART (key, buf_span(&names), '\0')
        if (is_restored(key))
            removexattr(fd_path(fd).text, key.data);
    wire_get_blob(&reader);
    while (r == 0 && reader.rest.len && !reader.failed) {
        struct span key = wire_get_blob(&reader), value = wire_get_blob(&reader);

        if (!reader.failed && is_restored(key) && span_copy(key, name, sizeof(name)) &&
            setxattr(fd_path(fd).text, name, value.data, value.len, 0) < 0 && (errno == ENOSPC || errno == EDQUOT))
            r = -errno;
    }
    return r;
}

struct copy_goal {
    int dir_fd;
    const char *name; /* NULL for the entry's own */
};

static int copy_regular(int dir_fd, const char *name, const struct stat *status, struct copy_goal goal)
{
    AUTO_CLOSE int from_fd = openat(dir_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    AUTO_CLOSE int to_fd = from_fd < 0 ? -1
                                       : openat(goal.dir_fd, goal.name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                                                (status->st_mode & 0777) | 0600);
    int r = to_fd < 0 ? -errno : saved_file_clone(from_fd, to_fd) == 0 ? 0 : saved_file_copy(from_fd, to_fd);

    if (r == 0)
        futimens(to_fd, (struct timespec[]){ status->st_atim, status->st_mtim });
    return r;
}

static int copy_entry(struct walk *walk, const struct walk_entry *entry)
{
    struct copy_goal goal = *(const struct copy_goal *)entry->folder->context;
    int dir_fd = entry->folder->fd;
    char target[PATH_MAX] = "";
    struct stat status;

    (void)walk;
    goal.name = goal.name ? goal.name : entry->name;
    if (fstatat(dir_fd, entry->name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -errno;
    if (S_ISREG(status.st_mode))
        return copy_regular(dir_fd, entry->name, &status, goal);
    if (S_ISLNK(status.st_mode))
        return readlinkat(dir_fd, entry->name, target, sizeof(target) - 1) < 0 ||
                       symlinkat(target, goal.dir_fd, goal.name) < 0
                   ? -errno
                   : 0;
    if (!S_ISDIR(status.st_mode))
        return 0;

    AUTO_CLOSE int fd = mkdirat(goal.dir_fd, goal.name, 0700) < 0 ? -errno : tree_open_folder(goal.dir_fd, goal.name);
    return fd < 0 ? fd : walk_descend(entry, &(struct copy_goal){ fd, NULL });
}

int saved_file_copy_tree(int from_dir_fd, const char *from, int to_dir_fd, const char *to)
{
    AUTO_WALK struct walk walk = { .visit = copy_entry };
    int r = walk_one(&walk, from_dir_fd, from, &(struct copy_goal){ to_dir_fd, to });

    if (r < 0 && r != -EEXIST)
        tree_remove(to_dir_fd, to);
    return r;
}

int saved_file_move(int from_dir_fd, const char *from, int to_dir_fd, const char *to)
{
    if (renameat(from_dir_fd, from, to_dir_fd, to) == 0)
        return 0;

    int r = errno == EXDEV ? saved_file_copy_tree(from_dir_fd, from, to_dir_fd, to) : -errno;
    return r < 0 ? r : tree_remove(from_dir_fd, from);
}
