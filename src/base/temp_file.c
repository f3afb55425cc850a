#include "base/temp_file.h"

#include "base/fd.h"

#include <stdio.h>
#include <sys/file.h>

/* Only whoever has a temporary file's lock may move or remove the file. Without locks, each counts as abandoned. */
static bool lock(int dir_fd, const char *temp_name, int fd)
{
    return (flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) && fd_is_at(fd, dir_fd, temp_name);
}

static int create(int dir_fd, const char *temp_name, int nameless_fd)
{
    if (nameless_fd >= 0) {
        flock(nameless_fd, LOCK_EX | LOCK_NB);
        return linkat(AT_FDCWD, fd_path(nameless_fd).text, dir_fd, temp_name, AT_SYMLINK_FOLLOW) < 0 ? -errno
                                                                                                     : nameless_fd;
    }

    AUTO_CLOSE int fd = openat(dir_fd, temp_name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return fd < 0 ? -errno : lock(dir_fd, temp_name, fd) ? fd_take(&fd) : -EEXIST;
}

static bool remove_abandoned(int dir_fd, const char *temp_name)
{
    AUTO_CLOSE int fd = openat(dir_fd, temp_name, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

    return fd >= 0 && lock(dir_fd, temp_name, fd) && unlinkat(dir_fd, temp_name, 0) == 0;
}

int temp_file_claim(int dir_fd, const char *temp_name, int nameless_fd)
{
    int fd = create(dir_fd, temp_name, nameless_fd);

    return fd == -EEXIST && remove_abandoned(dir_fd, temp_name) ? create(dir_fd, temp_name, nameless_fd) : fd;
}

int temp_file_open(int dir_fd, const char *name, char *temp_name)
{
    unsigned long long hash = span_hash(0, span_of(name));
    int fd = -EEXIST;

    for (unsigned i = 0; i < TEMP_FILE_MAX_COUNT && fd == -EEXIST; i++) {
        snprintf(temp_name, TEMP_FILE_NAME_BYTES, ".hushbox-%016llx", hash + i);
        fd = temp_file_claim(dir_fd, temp_name, -1);
    }
    return fd;
}
