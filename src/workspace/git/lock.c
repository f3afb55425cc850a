#include "workspace/git/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>

#define PAUSE_MS 2

int git_lock_take(int dir_fd, const char *name, unsigned patience_ms, char lock[NAME_MAX + 1])
{
    if (snprintf(lock, NAME_MAX + 1, "%s.lock", name) > NAME_MAX)
        return -ENAMETOOLONG;
    for (unsigned waited_ms = 0;; waited_ms += PAUSE_MS) {
        int fd = openat(dir_fd, lock, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

        if (fd >= 0 || errno != EEXIST || waited_ms >= patience_ms)
            return fd < 0 ? -errno : fd;
        poll(NULL, 0, PAUSE_MS);
    }
}
