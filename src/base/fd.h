/* Descriptors and whole files. All return 0 or a negative errno unless they say otherwise. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define AUTO_CLOSE AUTO(fd_close)

/* Closes `*fd` unless it is negative, and leaves it -1. Keeps errno. */
void fd_close(int *fd);

static inline int fd_take(int *fd)
{
    int taken = *fd;

    *fd = -1;
    return taken;
}

/* Whether a failed read or write is only to be tried again. */
static inline bool errno_is_transient(int code)
{
    return code == EAGAIN || code == EINTR;
}

/* Whether a failure is for want of memory or descriptors, and so says nothing of the file that was asked for. */
static inline bool errno_is_scarcity(int code)
{
    return code == ENOMEM || code == EMFILE || code == ENFILE;
}

struct fd_path {
    char text[32];
};

/* The name of a descriptor in /proc, for calls that take only a path. */
struct fd_path fd_path(int fd);
/* The S_IFMT bits of the file's mode, for S_ISREG() and its like. 0, which is no type, if `fd` is negative or fails. */
mode_t fd_type(int fd);
/*
 * Whether `name` is still the file that `fd` has open. Ask after taking a lock, which does not keep a file at its name.
 * No link is followed, and an empty `name` is `dir_fd` itself.
 */
bool fd_is_at(int fd, int dir_fd, const char *name);
/* Makes a connected pair of stream sockets. A failure leaves `*ours` and `*theirs` unchanged. */
int fd_make_pair(int *ours, int *theirs, struct error *error);
/* Both ends are close-on-exec. */
int fd_make_pipe(int *read_fd, int *write_fd);
int fd_set_nonblocking(int fd);
/* poll() for one descriptor, with its result and errno. With no `events`, only a hang-up or an error counts. */
int fd_poll(int fd, short events, int timeout_ms);
/*
 * Waits until `fd` is ready. -ECANCELED if `cancel_fd` hangs up, and -ETIMEDOUT from `deadline_ms` on (base/clock.h),
 * even if `fd` is ready too. Either descriptor may be -1, and the deadline 0.
 */
int fd_await(int fd, short events, int cancel_fd, uint64_t deadline_ms);
/* Lets this process open as many descriptors as its hard limit allows, and returns that number. */
uint64_t fd_raise_limit(void);
int fd_write_all(int fd, struct span bytes);
/* As fd_write_all(), but a socket whose peer has gone raises no SIGPIPE. */
int fd_send_all(int fd, struct span bytes);
/* One read of at most `max` bytes onto `out`. Returns the count, 0 at the end, or a negative errno. */
ssize_t fd_read_some(int fd, struct buf *out, size_t max);
/* Reads to the end; -EFBIG past `max` bytes. */
int fd_read_all(int fd, struct buf *out, size_t max);
/* Reads and discards, until the end or a failure. */
void fd_drain(int fd);

/* Reads a regular file. Anything else is -EINVAL, so that a planted FIFO or device cannot stall the reader. */
int file_read(int dir_fd, const char *path, struct buf *out, size_t max);
/* Writes to a file that exists, in one write, as /proc and cgroups want. */
int file_write(int dir_fd, const char *path, struct span bytes);
/* Renames `draft` to `name`. If that fails, or `failure` is negative already, removes `draft` and returns why. */
int file_end_draft(int dir_fd, const char *draft, const char *name, int failure);
/* Gives the file `name` in `dir_fd` new content, all at once or not at all, even across a power cut. */
int file_replace(int dir_fd, const char *name, struct span bytes, mode_t mode);
/* As file_replace(), but does not wait for the disk, so a power cut may leave the file empty. */
int file_replace_unflushed(int dir_fd, const char *name, struct span bytes, mode_t mode);

/* An owned list of descriptors. Zeroed, it is empty. */
struct fds {
    int *items;
    size_t count;
};

/* Takes over `fd`, which may be the negative errno of opening it. */
int fds_add(struct fds *list, int fd);
void fds_free(struct fds *list);
