#include "agent/tasks.h"

#include "base/fd.h"
#include "base/tree.h"

#include <limits.h>
#include <stdio.h>

#define KERNEL_THREAD_FLAG 0x00200000

/* The fields of /proc/PID/stat, counted from the state. */
enum {
    STAT_PARENT = 1,
    STAT_GROUP = 2,
    STAT_FLAGS = 6,
    STAT_FIRST_TIME = 11,
    STAT_LAST_TIME = 14,
    STAT_RESIDENT_PAGES = 21
};

static bool read_task(const char *name, struct task *out)
{
    AUTO_BUF struct buf text = { 0 };
    char path[64];
    uint64_t number;

    snprintf(path, sizeof(path), "/proc/%s/stat", name);
    if (!span_to_number(span_of(name), INT_MAX, &number) || (pid_t)number == getpid() ||
        file_read(AT_FDCWD, path, &text, 4 * KIB) < 0)
        return false;

    struct span fields = span_skip(span_of(strrchr(buf_string(&text), ')')), 2);
    *out = (struct task){ .pid = (pid_t)number, .state = (char)(fields.len ? fields.data[0] : 'Z') };
    out->is_reaper = span_contains(buf_span(&text), SPAN("(" TASK_REAPER_NAME ")"));
    for (int i = 0; i <= STAT_RESIDENT_PAGES; i++) {
        if (!span_to_number(span_next(&fields, ' '), UINT64_MAX, &number))
            continue;
        if (i == STAT_FLAGS && (number & KERNEL_THREAD_FLAG))
            return false;
        if (i == STAT_PARENT)
            out->parent = (pid_t)number;
        else if (i == STAT_GROUP)
            out->group = (pid_t)number;
        else if (i >= STAT_FIRST_TIME && i <= STAT_LAST_TIME)
            out->ticks += number;
        else if (i == STAT_RESIDENT_PAGES)
            out->resident_pages = number;
    }
    return true;
}

static int compare_tasks(const void *a, const void *b)
{
    return ((const struct task *)a)->pid - ((const struct task *)b)->pid;
}

size_t tasks_list(struct task **tasks)
{
    AUTO_CLOSE int fd = open("/proc", O_RDONLY | O_DIRECTORY);
    AUTO_STRV struct strv names = { 0 };
    size_t count = 0;
    struct task task, *slot;

    tree_list(fd, &names);
    for (size_t i = 0; i < names.count; i++)
        if (read_task(names.items[i], &task) && (slot = APPEND(*tasks, count)))
            *slot = task;
    SORT(*tasks, count, compare_tasks);
    return count;
}

pid_t tasks_find_top(const struct task *tasks, size_t count, const struct task *task)
{
    /* The list was not read at one instant, so the chain of parents may have a cycle. */
    for (size_t steps = 0; task && steps < count; steps++) {
        if (task->parent == 1)
            return task->pid;
        task = bsearch(&(struct task){ .pid = task->parent }, tasks, count, sizeof(*tasks), compare_tasks);
    }
    return 0;
}
