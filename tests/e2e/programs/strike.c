/*
 * Runs a command as a user, follows every process that comes of it, and has one of them meet a fault.
 *
 *   strike REPORT UID MAX_FDS FAULT PROGRAM N [PID...] -- COMMAND...
 *
 * FAULT is "kill" for SIGKILL, "interrupt" for SIGINT, or "starve" for no free descriptor. It meets the Nth system call
 * that the processes of PROGRAM make between them; for "starve", the Nth that can give a descriptor. The PIDs are those
 * that already run. MAX_FDS, unless it is 0, is the command's limit.
 *
 * REPORT gets the lines "calls PROGRAM COUNT", "struck SYSCALL", "crashed PROGRAM SIGNAL" and "status WAIT_STATUS".
 */
#include <err.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define OPTIONS \
    (PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC)

static struct program {
    const char *name;
    long calls;
} programs[] = { { "hushbox" },       { "hushbox-keeper" }, { "hushbox-gateway" }, { "hushbox-agent" },
                 { "hushbox-image" }, { "hushbox-tree" },   { "hushbox-view" } };

static struct tracee {
    pid_t pid;
    struct program *program; /* NULL for one that is not ours */
    bool is_loading, is_starved;
    struct rlimit descriptors;
} tracees[1024];

static const char *fault, *victim;
static long moment;
static FILE *report;

static struct program *program_of(pid_t pid)
{
    char link[64], path[PATH_MAX] = "";

    snprintf(link, sizeof(link), "/proc/%d/exe", pid);
    if (readlink(link, path, sizeof(path) - 1) < 0)
        return NULL;
    for (size_t i = 0; i < COUNT(programs); i++)
        if (strcmp(basename(path), programs[i].name) == 0)
            return &programs[i];
    return NULL;
}

static struct tracee *tracee_of(pid_t pid)
{
    for (struct tracee *tracee = tracees; tracee < tracees + COUNT(tracees); tracee++) {
        if (!tracee->pid)
            *tracee = (struct tracee){ .pid = pid, .program = program_of(pid) };
        if (tracee->pid == pid)
            return tracee;
    }
    errx(EXIT_FAILURE, "too many processes");
}

static bool gives_descriptor(const struct __ptrace_syscall_info *call)
{
    static const unsigned long numbers[] = {
        SYS_openat,  SYS_openat2,      SYS_socket,   SYS_socketpair, SYS_accept4,       SYS_pipe2,
        SYS_recvmsg, SYS_memfd_create, SYS_fsopen,   SYS_fsmount,    SYS_open_tree,     SYS_pidfd_open,
        SYS_dup,     SYS_signalfd4,    SYS_eventfd2, SYS_fcntl,      SYS_inotify_init1, SYS_epoll_create1,
#ifdef SYS_open
        SYS_open,
#endif
    };

    for (size_t i = 0; i < COUNT(numbers); i++)
        if (call->entry.nr == numbers[i])
            return call->entry.nr != SYS_fcntl || call->entry.args[1] == F_DUPFD_CLOEXEC;
    return false;
}

/* As the process's own user, since root in a container may lack the capability to change the limits of others. */
static bool swap_limit(pid_t pid, const struct rlimit *limit, struct rlimit *before)
{
    char path[64], line[256];
    bool is_done;

    snprintf(path, sizeof(path), "/proc/%d/status", pid);

    FILE *status = fopen(path, "re");
    while (status && fgets(line, sizeof(line), status))
        if ((strncmp(line, "Uid:", 4) == 0 && setresuid((uid_t)strtoul(line + 4, NULL, 10), 0, 0) < 0) ||
            (strncmp(line, "Gid:", 4) == 0 && setresgid((gid_t)strtoul(line + 4, NULL, 10), 0, 0) < 0))
            err(EXIT_FAILURE, "change ids");
    is_done = status && prlimit(pid, RLIMIT_NOFILE, limit, before) == 0;
    if (status)
        fclose(status);
    return is_done;
}

static void meet_call(struct tracee *tracee)
{
    bool starves = strcmp(fault, "starve") == 0;
    struct __ptrace_syscall_info call;

    if (tracee->is_starved)
        tracee->is_starved = !swap_limit(tracee->pid, &tracee->descriptors, NULL);
    if (ptrace(PTRACE_GET_SYSCALL_INFO, tracee->pid, sizeof(call), &call) < 0 || call.op != PTRACE_SYSCALL_INFO_ENTRY)
        return;
    /* The loader's calls do not count. Each of our programs begins with this one. */
    tracee->is_loading &= call.entry.nr != SYS_prctl;
    if (tracee->is_loading || (starves && !gives_descriptor(&call)) || ++tracee->program->calls != moment)
        return;
    if (starves)
        tracee->is_starved = swap_limit(tracee->pid, NULL, &tracee->descriptors) &&
                             swap_limit(tracee->pid, &(struct rlimit){ 0, tracee->descriptors.rlim_max }, NULL);
    if (starves ? tracee->is_starved : kill(tracee->pid, strcmp(fault, "kill") == 0 ? SIGKILL : SIGINT) == 0)
        fprintf(report, "struck %lu\n", (unsigned long)call.entry.nr);
}

/* With no moment, all are counted. */
static bool is_watched(const struct tracee *tracee)
{
    return tracee->is_starved || (tracee->program && tracee->program->calls < (moment ? moment : LONG_MAX) &&
                                  (!strcmp(victim, "all") || !strcmp(victim, tracee->program->name)));
}

static void resume(struct tracee *tracee, int status)
{
    int event = status >> 16, number = WSTOPSIG(status), passed = 0;

    if (event == PTRACE_EVENT_STOP && number != SIGTRAP) {
        ptrace(PTRACE_LISTEN, tracee->pid, 0, 0);
        return;
    }
    if (event == PTRACE_EVENT_EXEC)
        *tracee = (struct tracee){ .pid = tracee->pid, .program = program_of(tracee->pid), .is_loading = true };
    else if (number == (SIGTRAP | 0x80))
        meet_call(tracee);
    else if (!event)
        passed = number;
    ptrace(is_watched(tracee) ? PTRACE_SYSCALL : PTRACE_CONT, tracee->pid, 0, passed);
}

static pid_t start(uid_t id, rlim_t max_fds, char **command)
{
    int gate[2];
    pid_t pid = pipe2(gate, O_CLOEXEC) < 0 ? -1 : fork();
    char byte;

    if (pid == 0) {
        close(gate[1]);
        signal(SIGINT, SIG_DFL);
        if (read(gate[0], &byte, 1) == 1 && setgroups(0, NULL) == 0 && setgid(id) == 0 && setuid(id) == 0 &&
            (!max_fds || setrlimit(RLIMIT_NOFILE, &(struct rlimit){ max_fds, max_fds }) == 0))
            execv(command[0], command);
        err(EXIT_FAILURE, "run %s", command[0]);
    }
    if (pid < 0 || ptrace(PTRACE_SEIZE, pid, 0, OPTIONS) < 0 || write(gate[1], "", 1) < 0)
        err(EXIT_FAILURE, "start %s", command[0]);
    return pid;
}

static int number_of(const char *word)
{
    return (int)strtol(word, NULL, 10);
}

int main(int argc, char **argv)
{
    char **word = argv + 7;
    int status;

    if (argc < 9 || !(report = fopen(argv[1], "we")))
        errx(EXIT_FAILURE, "see the source for the usage");
    fault = argv[4];
    victim = argv[5];
    moment = number_of(argv[6]);
    for (; strcmp(*word, "--") != 0; word++)
        if (ptrace(PTRACE_SEIZE, number_of(*word), 0, OPTIONS) == 0)
            ptrace(PTRACE_INTERRUPT, number_of(*word), 0, 0);

    pid_t command = start((uid_t)number_of(argv[2]), (rlim_t)number_of(argv[3]), word + 1), pid;
    while ((pid = waitpid(-1, &status, __WALL)) > 0 && (pid != command || WIFSTOPPED(status))) {
        struct tracee *tracee = tracee_of(pid);

        if (WIFSTOPPED(status))
            resume(tracee, status);
        else if (WIFSIGNALED(status) && tracee->program && WTERMSIG(status) != SIGKILL && WTERMSIG(status) != SIGTERM)
            fprintf(report, "crashed %s %d\n", tracee->program->name, WTERMSIG(status));
    }
    for (struct tracee *tracee = tracees; tracee->pid; tracee++)
        if (tracee->is_starved)
            swap_limit(tracee->pid, &tracee->descriptors, NULL);
    for (size_t i = 0; i < COUNT(programs); i++)
        fprintf(report, "calls %s %ld\n", programs[i].name, programs[i].calls);
    fprintf(report, "status %d\n", status);
    return fclose(report) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
