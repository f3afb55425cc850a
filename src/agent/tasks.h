/* The guest's processes, as /proc shows them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* The process name of a command's reaper (agent/command.h). */
#define TASK_REAPER_NAME "hushbox-reaper"

struct task {
    pid_t pid, parent, group;
    char state;
    bool is_reaper; /* by its name, which any process can take */
    uint64_t ticks, resident_pages;
};

/* Lists every process but the caller and the kernel's threads, by rising pid. The caller frees `*tasks`. */
size_t tasks_list(struct task **tasks);
/* The child of PID 1 that a task is, or descends from; 0 if there is none, or one on the way has just gone. */
pid_t tasks_find_top(const struct task *tasks, size_t count, const struct task *task);
