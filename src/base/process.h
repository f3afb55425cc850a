/* Starting and ending host-side programs. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <sys/types.h>

/* Where a helper finds the socket to whoever started it. */
#define PROCESS_CONTROL_FD 3

/* A zeroed struct stands for no process. The pid cannot be reused until process_wait(). */
struct process {
    pid_t pid;
};

struct process_plan {
    const char *path;
    char *const *argv;
    char *const *envp; /* NULL for an empty environment */
    int fds[4];        /* become 0 to 3; a negative one becomes /dev/null. Nothing else is inherited */
    bool new_session;
    const char *folder;    /* the working folder; NULL for /, as a guest may have written the current one */
    int cannot_run_status; /* for process_start_bound(): 0 for 255 */
};

/* Safe in a program with threads. The child has default signal handling. */
int process_start(struct process *out, const struct process_plan *plan);
/* Starts a child that has a session of its own, and is killed when the calling thread ends. The child gets only the
 * first three `fds`, none of which may be 0, 1 or 2 in the caller. A child that cannot run the program says so on its
 * stderr and exits with `cannot_run_status`. */
int process_start_bound(struct process *out, const struct process_plan *plan);
/* Starts one of our own helpers, with an empty environment, and returns our end of its control socket. */
int process_start_helper(struct process *out, const char *path, int *control_fd, struct error *error);
/* Forks, and gives each side its end of a socket pair in `fd`. In the child, `out` is no process. */
int process_fork(struct process *out, int *fd, struct error *error);
/* Reaps the process, and returns its wait status: 0 if someone else has reaped it, or if there is none. */
int process_wait(struct process *process);
int process_kill(struct process *process);
/* As process_kill(), but also kills the process group that the process leads, if it leads one by now. */
int process_kill_group(struct process *process);

/* The path of a helper program, found from where this code was loaded or else by PATH, so an install can be moved. */
int process_find_helper(const char *name, char *out_path, struct error *error);
