#include "agent/write_file.h"

#include "base/attributes.h"
#include "base/fd.h"
#include "base/flush.h"
#include "base/path.h"
#include "base/temp_file.h"
#include "base/tree.h"

#include <linux/magic.h>
#include <stdio.h>
#include <sys/statfs.h>

#define CHUNK_BYTES (64 * KIB)
#define NEW_MODE 0644
#define PERMISSIONS 0777

int copy_bytes(int from_fd, int to_fd, uint64_t len)
{
    static char chunk[CHUNK_BYTES];
    int r = 0;

    for (uint64_t left = len; left && r == 0;) {
        ssize_t n = read(from_fd, chunk, (size_t)MIN(left, sizeof(chunk)));

        if (n <= 0)
            return n < 0 ? -errno : len == COPY_TO_END ? 0 : -EPIPE;
        r = fd_write_all(to_fd, span_make(chunk, (size_t)n));
        left -= (uint64_t)n;
    }
    return r;
}

/* A file of /proc, /sys or a cgroup needs no room, and would obey the zeros that reserve() writes. */
static bool is_kernels_own(int fd)
{
    struct statfs disk;

    return fstatfs(fd, &disk) == 0 && (disk.f_type == PROC_SUPER_MAGIC || disk.f_type == SYSFS_MAGIC ||
                                       disk.f_type == CGROUP_SUPER_MAGIC || disk.f_type == CGROUP2_SUPER_MAGIC);
}

/* Takes the room for `len` bytes, and changes none that the file has. */
static int reserve(int fd, off_t old_len, off_t len)
{
    static char zeros[CHUNK_BYTES]; /* not const, or it would take room in the agent's file */

    if (len == 0 || is_kernels_own(fd) || fallocate(fd, 0, 0, len) == 0)
        return 0;
    if (errno != EOPNOTSUPP)
        return -errno;
    for (ssize_t n; old_len < len; old_len += n)
        if ((n = pwrite(fd, zeros, MIN((size_t)(len - old_len), sizeof(zeros)), old_len)) < 0)
            return -errno;
    return fsync(fd) < 0 && errno != EINVAL ? -errno : 0;
}

/* For a file that cannot be replaced by a rename. Nothing is overwritten until all has arrived, and has room. */
static int write_in_place(const char *path, const struct stat *old, int in_fd, uint64_t len)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    AUTO_BUF struct buf bytes = { 0 };
    int r;

    if (fd < 0)
        return -errno;
    if (!S_ISREG(old->st_mode))
        return copy_bytes(in_fd, fd, len);
    while (buf_len(&bytes) < len) {
        ssize_t n = fd_read_some(in_fd, &bytes, (size_t)len - buf_len(&bytes));

        if (n <= 0)
            return n < 0 ? (int)n : -EPIPE;
    }
    if ((r = reserve(fd, old->st_size, (off_t)len)) < 0)
        return ftruncate(fd, old->st_size) < 0 ? -errno : r;
    if ((r = fd_write_all(fd, buf_span(&bytes))) < 0)
        return r;
    return ftruncate(fd, (off_t)len) < 0 || (fsync(fd) < 0 && errno != EINVAL) ? -errno : 0;
}

/* Whether a draft could be given all that the old file has but its content. */
static bool copy_metadata(int old_fd, const struct stat *old, int fd)
{
    struct stat status;

    return attributes_keep(old_fd, fd) == 0 && fchmod(fd, old->st_mode & PERMISSIONS) == 0 && fstat(fd, &status) == 0 &&
           status.st_uid == old->st_uid && status.st_gid == old->st_gid;
}

/* A file can be mounted by itself, and then cannot be renamed over. */
static bool is_mounted(int dir_fd, const char *name)
{
    AUTO_CLOSE int fd = tree_open_in_root(dir_fd, name, O_PATH);

    return fd == -EXDEV;
}

static int finish(int dir_fd, const char *draft, int fd, const char *name)
{
    if ((fsync(fd) < 0 && errno != EINVAL) || renameat(dir_fd, draft, dir_fd, name) < 0)
        return -errno;
    return flush_folder(dir_fd);
}

static int create(int dir_fd, const char *name, int in_fd, uint64_t len)
{
    char draft[TEMP_FILE_NAME_BYTES];
    AUTO_CLOSE int fd = temp_file_open(dir_fd, name, draft);
    mode_t mask = umask(0);

    umask(mask);
    if (fd < 0)
        return fd;

    int r = fchmod(fd, NEW_MODE & ~mask) < 0 ? -errno : copy_bytes(in_fd, fd, len);
    if (r < 0 || (r = finish(dir_fd, draft, fd, name)) < 0)
        unlinkat(dir_fd, draft, 0);
    return r;
}

static int replace(int dir_fd, const char *path, int in_fd, uint64_t len)
{
    AUTO_CLOSE int old_fd = open(path, O_PATH | O_CLOEXEC);
    const char *name = path_base(path);
    char draft[TEMP_FILE_NAME_BYTES];
    struct stat old;
    int r;

    if (old_fd < 0 || fstat(old_fd, &old) < 0)
        return -errno;
    /* For a file that may not be written, write_in_place() fails with the right cause. */
    if (!S_ISREG(old.st_mode) || old.st_nlink > 1 || access(path, W_OK) < 0 || is_mounted(dir_fd, name))
        return write_in_place(path, &old, in_fd, len);

    AUTO_CLOSE int fd = temp_file_open(dir_fd, name, draft);
    if (fd < 0)
        return fd == -ENOSPC || fd == -EDQUOT ? fd : write_in_place(path, &old, in_fd, len);
    if (!copy_metadata(old_fd, &old, fd)) {
        unlinkat(dir_fd, draft, 0);
        return write_in_place(path, &old, in_fd, len);
    }
    if ((r = copy_bytes(in_fd, fd, len)) < 0 || (r = finish(dir_fd, draft, fd, name)) < 0)
        unlinkat(dir_fd, draft, 0);
    return r;
}

int write_file_whole(const char *path, int in_fd, uint64_t len)
{
    char whole[PATH_MAX], real[PATH_MAX], folder[PATH_MAX];
    struct stat status;

    if (!getcwd(folder, sizeof(folder)))
        return -errno;
    if (!path_join(whole, folder, span_of(path)))
        return -ENAMETOOLONG;
    if (span_ends(span_of(path), "/"))
        return -EISDIR;
    /* Devices and pipes are found before links are read, since a link such as /dev/stdout names no path. */
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return write_in_place(path, &status, in_fd, len);
    if (path_parent(folder, whole))
        path_make_folders(folder, 0755);

    int r = path_walk(whole, real, NULL, NULL);
    if (r < 0 && r != -ENOENT)
        return r;
    path_parent(folder, real);

    AUTO_CLOSE int dir_fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (dir_fd < 0)
        return -errno;
    return r == 0 ? replace(dir_fd, real, in_fd, len) : create(dir_fd, path_base(real), in_fd, len);
}
