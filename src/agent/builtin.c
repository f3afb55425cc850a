#include "agent/builtin.h"

#include "agent/tasks.h"
#include "agent/write_file.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/tree.h"
#include "proto/agent_frames.h"
#include "proto/cp.h"

#include <signal.h>

/* A guest that forks without end is not paused whole. */
#define PAUSE_MAX_ROUNDS 10

static bool caches_writes;

static int send_path(char **operands, struct error *error)
{
    AUTO_FRAME_IO struct frame_io io = FRAME_IO_INIT(-1, STDOUT_FILENO);

    return cp_send(&io, AT_FDCWD, operands[0], NULL, error);
}

static int receive_path(char **operands, struct error *error)
{
    AUTO_FRAME_IO struct frame_io io = FRAME_IO_INIT(STDIN_FILENO, -1);
    char current[PATH_MAX], path[PATH_MAX + 1];

    if (!getcwd(current, sizeof(current)) || !path_join(path, current, span_of(operands[0])))
        return error_set(error, -ENAMETOOLONG, "write %s", operands[0]);
    if (span_ends(span_of(operands[0]), "/"))
        memcpy(path + strlen(path), "/", sizeof("/"));
    return cp_receive(&io, path, false, operands[1], error);
}

static int read_file(char **operands, struct error *error)
{
    AUTO_CLOSE int fd = open(operands[0], O_RDONLY | O_NONBLOCK | O_NOCTTY);
    int r = fd < 0 ? -errno : copy_bytes(fd, STDOUT_FILENO, COPY_TO_END);

    return r < 0 ? error_set(error, r, "read %s", operands[0]) : 0;
}

static int write_file(char **operands, struct error *error)
{
    uint64_t len;
    int r = span_to_number(span_of(operands[1]), INT64_MAX, &len) ? write_file_whole(operands[0], STDIN_FILENO, len)
                                                                  : -EPROTO;

    return r < 0 ? error_set(error, r, "write %s", operands[0]) : 0;
}

static int write_out(const struct buf *bytes, struct error *error)
{
    int r = bytes->failed ? -ENOMEM : fd_write_all(STDOUT_FILENO, buf_span(bytes));

    return r < 0 ? error_set(error, r, "answer") : 0;
}

static int list_folder(char **operands, struct error *error)
{
    AUTO_CLOSE int fd = open(operands[0], O_RDONLY | O_DIRECTORY);
    AUTO_STRV struct strv names = { 0 };
    AUTO_BUF struct buf out = { 0 };
    struct stat status;
    int r = fd < 0 ? -errno : tree_list(fd, &names);

    if (r < 0)
        return error_set(error, r, "list %s", operands[0]);
    for (size_t i = 0; i < names.count; i++) {
        if (fstatat(fd, names.items[i], &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;

        struct builtin_entry entry = { status.st_mode, (uint64_t)status.st_size, (uint64_t)status.st_mtime };
        /* A filesystem may have longer names. They end the listing, as its reader takes none. */
        if (!span_copy(span_of(names.items[i]), entry.name, sizeof(entry.name)))
            break;
        builtin_entry_put(&out, &entry);
    }
    return write_out(&out, error);
}

static int measure(char **operands, struct error *error)
{
    AUTO_FREE struct task *tasks = NULL;
    AUTO_BUF struct buf out = { 0 };
    uint64_t processes = 0, pages = 0, ticks = 0;

    (void)operands;
    for (size_t i = tasks_list(&tasks); i--;) {
        processes += tasks[i].pid != 1 && !tasks[i].is_reaper;
        pages += tasks[i].resident_pages;
        ticks += tasks[i].ticks;
    }
    builtin_usage_put(&out, &(struct builtin_usage){ processes, pages * (uint64_t)sysconf(_SC_PAGESIZE),
                                                     ticks * 1000 / (uint64_t)sysconf(_SC_CLK_TCK) });
    return write_out(&out, error);
}

/* Parents stop before their children and resume after them, so that no shell sees a job stopped. */
static int pause_all(char **operands, struct error *error)
{
    AUTO_FREE pid_t *stopped = NULL;
    size_t stopped_count = 0, before = SIZE_MAX;
    pid_t *slot;
    char byte = 1;

    (void)operands, (void)error;
    for (int round = 0; round < PAUSE_MAX_ROUNDS && before != stopped_count; round++) {
        AUTO_FREE struct task *tasks = NULL;
        size_t count = tasks_list(&tasks);

        before = stopped_count;
        for (size_t i = 0; i < count; i++)
            if (tasks[i].pid != 1 && !ascii_in(tasks[i].state, "TtZ") && (slot = APPEND(stopped, stopped_count)))
                kill(*slot = tasks[i].pid, SIGSTOP);
        /* Gives the processes time to stop, or the next round would count them again. */
        poll(NULL, 0, before != stopped_count);
    }
    if (caches_writes)
        sync();
    if (write(STDOUT_FILENO, &byte, 1) == 1)
        while (read(STDIN_FILENO, &byte, 1) > 0)
            continue;
    while (stopped_count--)
        kill(stopped[stopped_count], SIGCONT);
    return 0;
}

int builtin_run(const struct strv *argv, bool has_own_kernel)
{
    static const struct {
        const char *name;
        size_t operand_count;
        int (*run)(char **operands, struct error *error);
    } builtins[] = {
        { BUILTIN_SEND, 1, send_path },   { BUILTIN_RECEIVE, 2, receive_path }, { BUILTIN_READ, 1, read_file },
        { BUILTIN_WRITE, 2, write_file }, { BUILTIN_LIST, 1, list_folder },     { BUILTIN_USAGE, 0, measure },
        { BUILTIN_PAUSE, 0, pause_all },
    };
    struct error error = { "the agent does not know this request" };
    int r = -ENOSYS;

    caches_writes = has_own_kernel;
    for (size_t i = 0; i < COUNT(builtins); i++)
        if (strcmp(argv->items[0], builtins[i].name) == 0 && argv->count == builtins[i].operand_count + 1)
            r = builtins[i].run(argv->items + 1, &error);
    if (r < 0)
        fd_write_all(STDERR_FILENO, span_of(error.message));
    return r < 0 ? MIN(-r, 125) : EXIT_SUCCESS;
}
