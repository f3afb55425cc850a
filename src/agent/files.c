#include "agent/files.h"

#include "base/fd.h"
#include "base/path.h"
#include "proto/agent_frames.h"

#include <stdio.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#define NAME_MAX_BYTES 512

/* A file whose content comes later. Until then a write lease has the kernel hold up every open() of it. */
static struct promise {
    char name[NAME_MAX_BYTES];
    int fd;
} * promises;
static size_t promise_count;

/* Opens the file to be rewritten in place, not replaced, since it may already be mounted somewhere. */
static int open_file(const char *name)
{
    fchmodat(AGENT_FILES_FD, name, 0600, 0);

    AUTO_CLOSE int fd = openat(AGENT_FILES_FD, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0600);
    return fd < 0 || fchmod(fd, 0444) < 0 ? -errno : fd_take(&fd);
}

int files_promise(struct span body)
{
    struct promise *promise = APPEND(promises, promise_count);

    if (!promise || !span_copy(body, promise->name, sizeof(promise->name)))
        return -EPROTO;
    if ((promise->fd = open_file(promise->name)) < 0)
        return promise->fd;
    return fcntl(promise->fd, F_SETLEASE, F_WRLCK) < 0 ? -errno : 0;
}

/* Writes a file that only `owner` can read, as programs such as ssh refuse a key that others can read. The file is
 * replaced by a rename, since a secret's file may be refreshed while the guest reads it. */
static int write_private(const char *name, struct span content, uid_t owner)
{
    static const char draft[] = ".draft";
    AUTO_CLOSE int fd = openat(AGENT_FILES_FD, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0400);
    int r = fd < 0 ? -errno : fd_write_all(fd, content);

    if (r == 0 && (fchmod(fd, 0400) < 0 || (owner != getuid() && fchown(fd, owner, (gid_t)-1) < 0 && errno != EINVAL) ||
                   renameat(AGENT_FILES_FD, draft, AGENT_FILES_FD, name) < 0))
        return -errno;
    return r;
}

/* The agent's own path is not in the guest's tree. A copy that is there already may be running, and stays. */
static int write_agent(const char *name)
{
    AUTO_CLOSE int own_fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int fd = own_fd < 0 ? -1 : openat(AGENT_FILES_FD, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    ssize_t n;

    if (fd < 0)
        return errno == EEXIST ? 0 : -errno;
    while ((n = sendfile(fd, own_fd, NULL, 16 * MIB)) > 0)
        continue;
    return n < 0 || fchmod(fd, 0555) < 0 ? -errno : 0;
}

bool files_path_is_shared(struct span shared_paths, const char *path)
{
    char real[PATH_MAX], folder[PATH_MAX];
    int r = shared_paths.len ? path_walk(path, real, NULL, NULL) : 0;

    if (r < 0 && r != -ENOENT)
        return true;
    while (shared_paths.len)
        if (realpath(span_next(&shared_paths, '\0').data, folder) && path_within(real, folder))
            return true;
    return false;
}

int files_write(struct span body)
{
    char name[NAME_MAX_BYTES];
    struct frame_file file;
    AUTO_CLOSE int fd = -1;

    if (frame_file_get(body, &file) < 0 || !span_copy(file.name, name, sizeof(name)))
        return -EPROTO;
    if (file.owner == FILE_AGENT)
        return write_agent(name);
    if (file.owner != FILE_PUBLIC)
        return write_private(name, file.content, file.owner);
    for (size_t i = 0; i < promise_count && fd < 0; i++)
        if (strcmp(promises[i].name, name) == 0)
            fd = fd_take(&promises[i].fd);
    if (fd < 0 && (fd = open_file(name)) < 0)
        return fd;

    int r = fd_write_all(fd, file.content);
    /* Closing would not end the lease: a child may still share the descriptor. */
    fcntl(fd, F_SETLEASE, F_UNLCK);
    return r;
}
