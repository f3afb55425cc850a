#include "workspace/view/replayer.h"

#include "base/fd.h"
#include "base/tree.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/socket.h>

struct replayer_start {
    struct replayer *replayer;
    int mount_fd, task_fd;
    int (*confine)(void);
};

/* The server answers with the file that is there, so the mode and the target do not matter. */
static int create(int dir_fd, const char *name, mode_t type)
{
    if (S_ISDIR(type))
        return mkdirat(dir_fd, name, 0700);
    return S_ISLNK(type) ? symlinkat(".", dir_fd, name) : mknodat(dir_fd, name, type | 0600, 0);
}

/* Opening a file drops its pages. Setting only the time of modification raises IN_MODIFY, and both times IN_ATTRIB. */
static int touch(int dir_fd, const struct replayer_task *task)
{
    const struct timespec times[] = { { .tv_nsec = task->action == REPLAY_WRITE ? UTIME_OMIT : UTIME_NOW },
                                      { .tv_nsec = UTIME_NOW } };

    if (S_ISREG(task->type) && task->action != REPLAY_ATTRIBUTES) {
        AUTO_CLOSE int fd = tree_open(dir_fd, task->at.name,
                                      (task->action == REPLAY_CLOSE ? O_WRONLY : O_RDONLY) | O_NONBLOCK | O_NOCTTY);
    }
    return task->action == REPLAY_WRITE || task->action == REPLAY_ATTRIBUTES
               ? utimensat(dir_fd, task->at.name, times, AT_SYMLINK_NOFOLLOW)
               : 0;
}

static int carry_out(int mount_fd, const struct replayer_task *task)
{
    AUTO_CLOSE int dir_fd = tree_open(mount_fd, task->at.folder, O_PATH | O_DIRECTORY);
    AUTO_CLOSE int from_fd =
        task->action == REPLAY_MOVE ? tree_open(mount_fd, task->from.folder, O_PATH | O_DIRECTORY) : -1;

    switch (task->action) {
    case REPLAY_CREATE:
        return create(dir_fd, task->at.name, task->type);
    case REPLAY_REFRESH:
        /* Before it makes a file, the kernel always asks whether the name is free. The server then refuses. */
        return create(dir_fd, task->at.name, S_IFREG);
    case REPLAY_REMOVE:
        return unlinkat(dir_fd, task->at.name, S_ISDIR(task->type) ? AT_REMOVEDIR : 0);
    case REPLAY_MOVE:
        return renameat(from_fd, task->from.name, dir_fd, task->at.name);
    default:
        return touch(dir_fd, task);
    }
}

static int keep_only(int first_fd, int second_fd)
{
    unsigned low = (unsigned)MIN(first_fd, second_fd), high = (unsigned)MAX(first_fd, second_fd);

    if (close_range(high + 1, ~0U, CLOSE_RANGE_UNSHARE) < 0 || close_range(STDERR_FILENO + 1, low - 1, 0) < 0 ||
        (high - low > 1 && close_range(low + 1, high - 1, 0) < 0))
        return -errno;
    return 0;
}

static void *run(void *context)
{
    const struct replayer_start start = *(struct replayer_start *)context;
    int r = keep_only(start.mount_fd, start.task_fd);
    char byte;

    start.replayer->thread_id = gettid();
    if (r == 0)
        r = start.confine();
    if (send(start.task_fd, &r, sizeof(r), MSG_NOSIGNAL) < 0 || r < 0)
        return NULL;
    while (read(start.task_fd, &byte, 1) == 1) {
        r = carry_out(start.mount_fd, &start.replayer->task) < 0 ? -EIO : 0;
        send(start.task_fd, &r, sizeof(r), MSG_NOSIGNAL);
    }
    close(start.mount_fd);
    close(start.task_fd);
    return NULL;
}

int replayer_open(struct replayer *replayer, int mount_fd, int (*confine)(void), struct error *error)
{
    AUTO_CLOSE int task_fd = -1;
    pthread_t thread;
    int r = fd_make_pair(&replayer->fd, &task_fd, error);
    struct replayer_start start = { replayer, mount_fd, task_fd, confine };

    if (r < 0)
        return r;
    if ((r = -pthread_create(&thread, NULL, run, &start)) < 0)
        return error_set(error, r, "start the file view; the host is short of processes or memory");
    if (read(replayer->fd, &r, sizeof(r)) != sizeof(r))
        r = -EIO;
    return r < 0 ? error_set(error, r, "confine the file view; the kernel needs CONFIG_SECCOMP_FILTER") : 0;
}

bool replayer_start_task(struct replayer *replayer)
{
    return send(replayer->fd, "", 1, MSG_NOSIGNAL) == 1;
}

int replayer_take_result(struct replayer *replayer)
{
    int r;
    ssize_t len = recv(replayer->fd, &r, sizeof(r), MSG_DONTWAIT);

    return len == sizeof(r) ? r : len < 0 && errno_is_transient(errno) ? -EINPROGRESS : -EIO;
}
