/*
 * The thread that makes the replay's calls (workspace/view/replay.h), one at a time, while the server answers them. It
 * has a table of descriptors of its own, with the mount and without the device. So when the server is killed, the
 * device closes, and every call that waits in the kernel fails, this thread's too.
 */
#pragma once

#include "base/error.h"

#include <limits.h>
#include <sys/types.h>

enum replay_action {
    REPLAY_CREATE,
    REPLAY_REMOVE,
    REPLAY_MOVE,
    REPLAY_WRITE,
    REPLAY_CLOSE, /* after writing */
    REPLAY_ATTRIBUTES,
    REPLAY_REFRESH, /* has the kernel look the name up again */
    REPLAY_DROP_PAGES,
};

struct replayer_place {
    char folder[PATH_MAX]; /* in the mount */
    char name[NAME_MAX + 1];
};

struct replayer_task {
    enum replay_action action;
    mode_t type;
    struct replayer_place at, from;
};

struct replayer {
    int fd; /* readable when a task is done; closing it ends the thread */
    pid_t thread_id;
    struct replayer_task task; /* the thread's, from replayer_start_task() until its result is taken */
};

/* Starts the thread, which confines itself with `confine`. The caller then closes its own `mount_fd`. */
int replayer_open(struct replayer *replayer, int mount_fd, int (*confine)(void), struct error *error);
bool replayer_start_task(struct replayer *replayer);
/* The task's result, or -EINPROGRESS. */
int replayer_take_result(struct replayer *replayer);
