#include "base/fd.h"

#include "base/clock.h"
#include "base/flush.h"

#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>

void fd_close(int *fd)
{
    int saved = errno;

    if (*fd >= 0)
        close(fd_take(fd));
    errno = saved;
}

struct fd_path fd_path(int fd)
{
    struct fd_path path;

    snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
    return path;
}

mode_t fd_type(int fd)
{
    struct stat status;

    return fd < 0 || fstat(fd, &status) < 0 ? 0 : status.st_mode & S_IFMT;
}

bool fd_is_at(int fd, int dir_fd, const char *name)
{
    struct stat ours, named;

    return fstat(fd, &ours) == 0 && fstatat(dir_fd, name, &named, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) == 0 &&
           ours.st_ino == named.st_ino;
}

int fd_make_pair(int *ours, int *theirs, struct error *error)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_set(error, -errno, "make a socket pair");
    *ours = pair[0];
    *theirs = pair[1];
    return 0;
}

int fd_make_pipe(int *read_fd, int *write_fd)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return -errno;
    *read_fd = ends[0];
    *write_fd = ends[1];
    return 0;
}

int fd_set_nonblocking(int fd)
{
    int flags = fcntl(fd, F_GETFL);

    return flags < 0 || fcntl(fd, F_SETFL, flags | O_NONBLOCK) < 0 ? -errno : 0;
}

int fd_poll(int fd, short events, int timeout_ms)
{
    struct pollfd entry = { fd, events };

    return poll(&entry, 1, timeout_ms);
}

int fd_await(int fd, short events, int cancel_fd, uint64_t deadline_ms)
{
    struct pollfd entries[] = { { fd, events, 0 }, { cancel_fd, POLLRDHUP, 0 } };

    for (uint64_t now_ms; (now_ms = clock_now_ms()) < deadline_ms || !deadline_ms;) {
        int ready = poll(entries, COUNT(entries), deadline_ms ? (int)MIN(deadline_ms - now_ms, INT_MAX) : -1);

        if (ready > 0)
            return entries[1].revents ? -ECANCELED : 0;
        if (ready < 0 && errno != EINTR)
            return -errno;
    }
    return -ETIMEDOUT;
}

uint64_t fd_raise_limit(void)
{
    struct rlimit limit = { 0 };

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
    return limit.rlim_max;
}

int fd_write_all(int fd, struct span bytes)
{
    while (bytes.len) {
        ssize_t n = write(fd, bytes.data, bytes.len);

        if (n >= 0)
            bytes = span_skip(bytes, (size_t)n);
        else if (errno_is_transient(errno)) /* a caller's descriptor may be non-blocking */
            fd_poll(fd, POLLOUT, -1);
        else
            return -errno;
    }
    return 0;
}

int fd_send_all(int fd, struct span bytes)
{
    while (bytes.len) {
        ssize_t n = send(fd, bytes.data, bytes.len, MSG_NOSIGNAL);

        if (n < 0 && errno != EINTR)
            return errno == ENOTSOCK ? fd_write_all(fd, bytes) : -errno;
        bytes = span_skip(bytes, (size_t)MAX(n, 0));
    }
    return 0;
}

ssize_t fd_read_some(int fd, struct buf *out, size_t max)
{
    char *room = buf_reserve(out, max);

    if (!room)
        return -ENOMEM;
    ssize_t n = read(fd, room, max);
    if (n < 0)
        return -errno;
    buf_commit(out, (size_t)n);
    return n;
}

int fd_read_all(int fd, struct buf *out, size_t max)
{
    struct stat status;
    size_t total = 0, expected = fstat(fd, &status) == 0 ? MIN((size_t)status.st_size, max) : 0;

    if (!buf_reserve(out, expected + 4 * KIB))
        return -ENOMEM;
    for (;;) {
        ssize_t n = fd_read_some(fd, out, total < expected ? expected - total : 4 * KIB);

        if (n == -EINTR)
            continue;
        if (n == -EAGAIN && !(fcntl(fd, F_GETFL) & O_NONBLOCK)) /* a socket's SO_RCVTIMEO */
            return -ETIMEDOUT;
        if (n == -EAGAIN)
            fd_poll(fd, POLLIN, -1);
        else if (n <= 0)
            return (int)n;
        else if ((total += (size_t)n) > max)
            return -EFBIG;
    }
}

void fd_drain(int fd)
{
    char unread[4 * KIB];
    ssize_t n;

    while ((n = read(fd, unread, sizeof(unread))) > 0 || (n < 0 && errno == EINTR))
        continue;
}

int file_read(int dir_fd, const char *path, struct buf *out, size_t max)
{
    AUTO_CLOSE int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return -errno;
    if (!S_ISREG(status.st_mode))
        return S_ISDIR(status.st_mode) ? -EISDIR : -EINVAL;
    return fd_read_all(fd, out, max);
}

int file_write(int dir_fd, const char *path, struct span bytes)
{
    AUTO_CLOSE int fd = openat(dir_fd, path, O_WRONLY | O_CLOEXEC);

    return fd < 0 ? -errno : fd_write_all(fd, bytes);
}

int file_end_draft(int dir_fd, const char *draft, const char *name, int failure)
{
    if (failure == 0 && renameat(dir_fd, draft, dir_fd, name) < 0)
        failure = -errno;
    if (failure < 0)
        unlinkat(dir_fd, draft, 0);
    return failure;
}

static int replace(int dir_fd, const char *name, struct span bytes, mode_t mode, bool flushes)
{
    AUTO_BUF struct buf temp_name = { 0 };

    buf_printf(&temp_name, "%s.new", name);
    if (temp_name.failed)
        return -ENOMEM;

    AUTO_CLOSE int fd =
        openat(dir_fd, buf_string(&temp_name), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, mode);
    int r = fd < 0 ? -errno : fd_write_all(fd, bytes);
    if (r == 0 && flushes && fsync(fd) < 0 && errno != EINVAL)
        r = -errno;
    r = file_end_draft(dir_fd, buf_string(&temp_name), name, r);
    return r == 0 && flushes ? flush_folder(dir_fd) : r;
}

int file_replace(int dir_fd, const char *name, struct span bytes, mode_t mode)
{
    return replace(dir_fd, name, bytes, mode, true);
}

int file_replace_unflushed(int dir_fd, const char *name, struct span bytes, mode_t mode)
{
    return replace(dir_fd, name, bytes, mode, false);
}

int fds_add(struct fds *list, int fd)
{
    if (fd < 0 || PUSH(list->items, list->count, fd))
        return MIN(fd, 0);
    close(fd);
    return -ENOMEM;
}

void fds_free(struct fds *list)
{
    while (list->count)
        fd_close(&list->items[--list->count]);
    free(TAKE(list->items));
}
