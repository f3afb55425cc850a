#include "base/draft.h"

#include "base/fd.h"

#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

/* For one name, at once. */
#define DRAFT_MAX_COUNT 1000

/* Whoever has a draft's lock may alone move or remove it. Without locks, every draft counts as abandoned. */
static bool lock_draft(int dir_fd, const char *draft, int fd)
{
    struct stat ours, named;

    return (flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) && fstat(fd, &ours) == 0 &&
           fstatat(dir_fd, draft, &named, AT_SYMLINK_NOFOLLOW) == 0 && ours.st_ino == named.st_ino;
}

static int create_draft(int dir_fd, const char *draft)
{
    AUTO_CLOSE int fd = openat(dir_fd, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    return fd < 0 ? -errno : lock_draft(dir_fd, draft, fd) ? fd_take(&fd) : -EEXIST;
}

static bool remove_abandoned(int dir_fd, const char *draft)
{
    AUTO_CLOSE int fd = openat(dir_fd, draft, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

    return fd >= 0 && lock_draft(dir_fd, draft, fd) && unlinkat(dir_fd, draft, 0) == 0;
}

int draft_open(int dir_fd, const char *name, char *draft)
{
    unsigned long long hash = span_hash(0, span_of(name));
    int fd = -EEXIST;

    for (unsigned i = 0; i < DRAFT_MAX_COUNT && fd == -EEXIST; i++) {
        snprintf(draft, DRAFT_NAME_BYTES, ".hushbox-%016llx", hash + i);
        if ((fd = create_draft(dir_fd, draft)) == -EEXIST && remove_abandoned(dir_fd, draft))
            fd = create_draft(dir_fd, draft);
    }
    return fd;
}
