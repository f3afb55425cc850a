#include "store/folder.h"

#include "base/encoding.h"
#include "base/fd.h"
#include "base/secret.h"
#include "base/tree.h"
#include "proto/tree_messages.h"

#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>

void folder_close(struct folder *folder)
{
    fd_close(&folder->fd);
}

int folder_choose_name(char *out)
{
    uint8_t bytes[FOLDER_NAME_BYTES / 2];
    int r = random_fill(bytes, sizeof(bytes));

    if (r == 0)
        hex_encode(out, span_make(bytes, sizeof(bytes)));
    return r;
}

int folder_open_files(int folder_fd)
{
    struct stat status;

    if (fstat(folder_fd, &status) < 0 || (mkdirat(folder_fd, FOLDER_FILES, 0700) < 0 && errno != EEXIST) ||
        fchownat(folder_fd, FOLDER_FILES, status.st_uid, status.st_gid, AT_SYMLINK_NOFOLLOW) < 0)
        return -errno;
    return tree_open_folder(folder_fd, FOLDER_FILES);
}

int folder_add_whiteout(int dir_fd, const char *name)
{
    /* Without this attribute, overlayfs lists the whiteouts of a folder that it merges with no other. */
    if (fsetxattr(dir_fd, "user.overlay.origin", "", 0, 0) < 0 && errno != ENOTSUP)
        return -errno;
    return mknodat(dir_fd, name, S_IFCHR, 0) < 0 ? -errno : 0;
}

int folder_hold(int folders_fd, const char *name)
{
    AUTO_CLOSE int fd = tree_open_folder(folders_fd, name);

    if (fd < 0)
        return fd;
    while (flock(fd, LOCK_SH) < 0)
        if (errno != EINTR)
            return -errno;
    return fd_is_at(fd, folders_fd, name) ? fd_take(&fd) : -ENOENT;
}

int folder_remove(int folders_fd, const char *name, const char *user, struct error *error)
{
    int r = tree_remove(folders_fd, name);

    if (r != -EACCES && r != -EPERM)
        return r < 0 ? error_set(error, r, "remove " FOLDERS_NAME "/%s from the store", name) : 0;
    return tree_call(&(struct tree_task){ TREE_REMOVE, user, name, .folder_fd = folders_fd }, NULL, error);
}

struct trial_mark {
    char name[FOLDER_NAME_BYTES + sizeof(FOLDER_TRIAL_SUFFIX)];
};

static struct trial_mark mark_of(const char *name)
{
    struct trial_mark out;

    snprintf(out.name, sizeof(out.name), "%s" FOLDER_TRIAL_SUFFIX, name);
    return out;
}

int folder_begin_trial(int folders_fd, const char *name)
{
    return mknodat(folders_fd, mark_of(name).name, S_IFREG | 0600, 0) < 0 ? -errno : 0;
}

int folder_end_trial(int folders_fd, const char *name)
{
    return unlinkat(folders_fd, mark_of(name).name, 0) < 0 && errno != ENOENT ? -errno : 0;
}

bool folder_is_on_trial(int folders_fd, const char *name)
{
    return faccessat(folders_fd, mark_of(name).name, F_OK, 0) == 0;
}

static struct flock range_of(enum folder_lock lock)
{
    return (struct flock){ .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = lock, .l_len = 1 };
}

int folder_lock(int folder_fd, enum folder_lock lock, bool waits)
{
    AUTO_CLOSE int fd = openat(folder_fd, FOLDER_LOCK_FILE, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    struct flock range = range_of(lock);

    while (fd < 0 || fcntl(fd, waits ? F_OFD_SETLKW : F_OFD_SETLK, &range) < 0)
        if (fd < 0 || errno != EINTR)
            return -errno;
    return fd_take(&fd);
}

int folder_add_lock(int lock_fd, enum folder_lock lock)
{
    struct flock range = range_of(lock);

    return fcntl(lock_fd, F_OFD_SETLK, &range) < 0 ? -errno : 0;
}

int folder_test_lock(int folder_fd, enum folder_lock lock)
{
    AUTO_CLOSE int fd = openat(folder_fd, FOLDER_LOCK_FILE, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    struct flock range = range_of(lock);

    if (fd < 0 || fcntl(fd, F_OFD_GETLK, &range) < 0)
        return errno == ENOENT ? 0 : -errno;
    return range.l_type != F_UNLCK;
}

bool folder_is_running(int folder_fd)
{
    return folder_test_lock(folder_fd, LOCK_RUNNING) != 0;
}
