#include "agent/command.h"

#include "agent/builtin.h"
#include "agent/logins.h"
#include "agent/ssh_account.h"
#include "agent/tasks.h"
#include "agent/trust.h"
#include "agent/user.h"
#include "base/fd.h"
#include "base/path.h"

#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <termios.h>

#define FIRST_REPORT_MAX_MS 10000 /* bounded, as a guest process can stop the child */

#define END_OF_FILE_KEY '\004'

struct command_report {
    enum {
        REPORT_RUNNING,
        REPORT_FAILED,
        REPORT_STARTED, /* sent by a reaper; without one, the pipe's closing means the same */
        REPORT_STOPPED,
        REPORT_EXITED,
    } kind;
    enum exec_stage stage;
    int number; /* the pid, an errno, or a status as from wait() */
};

/* The child's ends of its streams, and of the pipe on which it reports to the agent. */
struct child_fds {
    int streams[3];
    int report_fd;
};

static void child_fds_close(struct child_fds *fds)
{
    for (size_t i = 0; i < COUNT(fds->streams); i++)
        fd_close(&fds->streams[i]);
    fd_close(&fds->report_fd);
}

static void report(const struct child_fds *fds, struct command_report what)
{
    fd_write_all(fds->report_fd, span_make(&what, sizeof(what)));
}

static _Noreturn void fail(const struct child_fds *fds, enum exec_stage stage)
{
    report(fds, (struct command_report){ REPORT_FAILED, stage, errno });
    _exit(EXIT_FAILURE);
}

static _Noreturn void become_builtin(const struct command_request *request, const struct child_fds *fds)
{
    if ((request->exec.flags & EXEC_AS_USER) && (errno = -user_own_files(request->exec.user)) && errno != ENOENT)
        fail(fds, STAGE_USER);
    if ((chdir(request->exec.folder) < 0 && chdir("/") < 0) || syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0) < 0)
        fail(fds, STAGE_SETUP);
    _exit(builtin_run(&request->exec.argv, request->has_own_kernel));
}

static _Noreturn void become_command(struct command_request *request, const struct child_fds *fds)
{
    static char *no_variables[] = { NULL };
    sigset_t none;

    report(fds, (struct command_report){ .kind = REPORT_RUNNING, .number = getpid() });
    for (int i = 0; i < 3; i++)
        if (dup2(fds->streams[i] >= 0 ? fds->streams[i] : STDOUT_FILENO, i) < 0)
            fail(fds, STAGE_SETUP);
    if (request->exec.flags & EXEC_BUILTIN)
        become_builtin(request, fds);
    if (request->exec.flags & EXEC_MAKE_FOLDER)
        path_make_folders(request->exec.folder, 0755);
    if (chdir(request->exec.folder) < 0)
        fail(fds, STAGE_FOLDER);
    ssh_account_complete(request->exec.flags & EXEC_AS_USER ? request->exec.user : NULL);
    errno = request->exec.flags & EXEC_AS_USER ? -user_become(request->exec.user, &request->environment) : 0;
    if (errno)
        fail(fds, STAGE_USER);
    trust_prepare_command(&request->environment);
    logins_prepare_command(&request->environment);
    ssh_account_configure();
    signal(SIGPIPE, SIG_DFL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    environ = request->environment.items ? request->environment.items : no_variables;
    execvp(request->exec.argv.items[0], request->exec.argv.items);
    /* Run a script that has no "#!" line with sh, as a shell would. Not every C library's execvp() does so. */
    if (errno == ENOEXEC) {
        struct strv words = { 0 };

        for (struct span rest = SPAN("sh|-c|\"$0\" \"$@\""); rest.len;)
            strv_add(&words, span_next(&rest, '|'));
        if (strv_add_all(&words, &request->exec.argv) == 0)
            execv("/bin/sh", words.items);
        errno = ENOEXEC;
    }
    fail(fds, STAGE_EXEC);
}

/*
 * On a terminal, the reaper plays the shell's part. A command that led the session itself would be in an orphaned
 * process group, where the kernel discards Ctrl-Z.
 */
static int take_group(const struct command_request *request, const struct child_fds *fds)
{
    if (!(request->exec.flags & EXEC_TERMINAL))
        return setsid();
    return setpgid(0, 0) < 0 ? -1 : tcsetpgrp(fds->streams[STDIN_FILENO], getpid());
}

static _Noreturn void reap_below(pid_t command, bool has_terminal, const struct child_fds *fds)
{
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, has_terminal ? WUNTRACED : 0)) > 0;) {
        if (pid != command)
            continue;
        if (WIFSTOPPED(status)) {
            report(fds, (struct command_report){ .kind = REPORT_STOPPED });
            continue;
        }
        /* Hangs up on the foreground, as the end of a session's leader would. */
        if (has_terminal)
            ioctl(STDOUT_FILENO, TIOCNOTTY);
        close(STDOUT_FILENO);
        report(fds, (struct command_report){ .kind = REPORT_EXITED, .number = status });
        command = 0;
    }
    _exit(EXIT_SUCCESS);
}

static _Noreturn void become_reaper(struct command_request *request, struct child_fds *fds)
{
    bool has_terminal = request->exec.flags & EXEC_TERMINAL;
    int terminal_fd = fds->streams[STDIN_FILENO];
    sigset_t all;

    sigfillset(&all);
    if (sigprocmask(SIG_SETMASK, &all, NULL) < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) < 0 ||
        (has_terminal && (setsid() < 0 || ioctl(terminal_fd, TIOCSCTTY, 0) < 0)))
        fail(fds, STAGE_SETUP);

    /* vfork(), as a second copy of memory would slow every exec. The reaper reads nothing that the child changes. */
    /* NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    pid_t pid = vfork();
    if (pid < 0 || (pid == 0 && take_group(request, fds) < 0))
        fail(fds, STAGE_SETUP);
    if (pid == 0)
        become_command(request, fds);
    /* NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    prctl(PR_SET_NAME, TASK_REAPER_NAME, 0, 0, 0);
    if (request->exec.flags & EXEC_CONFIRM)
        report(fds, (struct command_report){ .kind = REPORT_STARTED });
    /* The reaper never calls exec, so it has to close the descriptors of other commands itself. */
    fds->report_fd = dup2(fds->report_fd, STDIN_FILENO);
    if (has_terminal)
        dup2(terminal_fd, STDOUT_FILENO);
    syscall(SYS_close_range, STDERR_FILENO, ~0U, 0);
    reap_below(pid, has_terminal, fds);
}

static int connect_pipe(struct channel *channel, uint32_t id, int stream, struct child_fds *fds)
{
    bool is_input = stream == STDIN_FILENO;
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return -errno;
    fds->streams[stream] = ends[!is_input];
    return is_input ? channel_add_sink(channel, id, ends[1])
                    : channel_add_source(channel, id + (uint32_t)stream, ends[0]);
}

static int connect_terminal(struct guest_command *command, const struct command_request *request,
                            struct channel *channel, struct child_fds *fds)
{
    struct termios modes;
    int unlock = 0, r;

    command->terminal_fd = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (command->terminal_fd < 0 || ioctl(command->terminal_fd, TIOCSPTLCK, &unlock) < 0)
        return -errno;
    command_resize(command, request->exec.size);
    for (int i = STDIN_FILENO; i <= STDOUT_FILENO; i++)
        if ((fds->streams[i] = ioctl(command->terminal_fd, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC)) < 0)
            return -errno;
    if (tcgetattr(command->terminal_fd, &modes) == 0) {
        modes.c_iflag |= IUTF8;
        tcsetattr(command->terminal_fd, TCSANOW, &modes);
    }
    if ((r = channel_add_sink(channel, command->id, fcntl(command->terminal_fd, F_DUPFD_CLOEXEC, 0))) < 0)
        return r;
    channel_end_sink_with(channel, command->id, END_OF_FILE_KEY);
    return channel_add_source(channel, command->id + STDOUT_FILENO, fcntl(command->terminal_fd, F_DUPFD_CLOEXEC, 0));
}

static int connect_streams(struct guest_command *command, const struct command_request *request,
                           struct channel *channel, struct child_fds *fds)
{
    int r = fd_make_pipe(&command->report_fd, &fds->report_fd);

    if (r < 0)
        return r;

    if (request->exec.flags & EXEC_TERMINAL)
        r = connect_terminal(command, request, channel, fds);
    else if ((r = connect_pipe(channel, command->id, STDIN_FILENO, fds)) == 0)
        r = connect_pipe(channel, command->id, STDOUT_FILENO, fds);
    if (r < 0 || (request->exec.flags & EXEC_MERGE_STDERR))
        return r;
    return connect_pipe(channel, command->id, STDERR_FILENO, fds);
}

void command_report_failure(struct channel *channel, uint32_t id, enum exec_stage stage, int code)
{
    AUTO_BUF struct buf body = { 0 };

    frame_failed_put(&body, &(struct frame_failed){ stage, code });
    channel_send_buf(channel, FRAME_FAILED, id, &body);
}

static void confirm_start(struct guest_command *command, struct channel *channel)
{
    if (command->awaits_start && !command->failed)
        channel_send(channel, FRAME_STARTED, command->id, SPAN(""));
    command->awaits_start = false;
}

static bool relay_report(struct guest_command *command, struct channel *channel)
{
    struct command_report what;
    ssize_t n = read(command->report_fd, &what, sizeof(what));

    if (n != sizeof(what)) {
        if (n >= 0 || !errno_is_transient(errno)) {
            fd_close(&command->report_fd);
            confirm_start(command, channel);
        }
        return false;
    }
    if (what.kind == REPORT_RUNNING) {
        command->group = what.number;
    } else if (what.kind == REPORT_STARTED) {
        confirm_start(command, channel);
    } else if (what.kind == REPORT_STOPPED) {
        channel_send(channel, FRAME_STOPPED, command->id, SPAN(""));
    } else if (what.kind == REPORT_EXITED) {
        command->has_status = true;
        command->status = what.number;
    } else {
        command->failed = true;
        command_report_failure(channel, command->id, what.stage, what.number);
    }
    return true;
}

void command_relay_reports(struct guest_command *command, struct channel *channel)
{
    while (command->report_fd >= 0 && relay_report(command, channel))
        continue;
}

int command_start(struct guest_command *out, uint32_t id, struct command_request *request, struct channel *channel)
{
    AUTO(child_fds_close) struct child_fds fds = { { -1, -1, -1 }, -1 };

    *out = (struct guest_command){ .id = id,
                                   .is_last = request->exec.flags & EXEC_LAST,
                                   .has_reaper = request->exec.flags & (EXEC_REAPED | EXEC_TERMINAL),
                                   .awaits_start = request->exec.flags & EXEC_CONFIRM,
                                   .pauses_others = (request->exec.flags & EXEC_BUILTIN) &&
                                                    strcmp(request->exec.argv.items[0], BUILTIN_PAUSE) == 0,
                                   .report_fd = -1,
                                   .terminal_fd = -1 };
    int r = connect_streams(out, request, channel, &fds);
    if (r < 0)
        return r;
    out->child = fork();
    if (out->child < 0)
        return -errno;
    if (out->child == 0) {
        /*
         * Until the child calls exec, any path that an image or a guest chose could reach the folder of given files
         * through /proc.
         */
        if (close(AGENT_FILES_FD) < 0)
            fail(&fds, STAGE_SETUP);
        if (out->has_reaper)
            become_reaper(request, &fds);
        if (take_group(request, &fds) < 0)
            fail(&fds, STAGE_SETUP);
        become_command(request, &fds);
    }
    /* Waits for the first report, so that a signal in the very next frame has a process to go to. */
    child_fds_close(&fds);
    fd_set_nonblocking(out->report_fd);
    fd_poll(out->report_fd, POLLIN, FIRST_REPORT_MAX_MS);
    relay_report(out, channel);
    return 0;
}

void command_free(struct guest_command *command)
{
    fd_close(&command->report_fd);
    fd_close(&command->terminal_fd);
}

void command_signal(const struct guest_command *command, int signal_number)
{
    if (command->group > 1 && !command->has_status && kill(-command->group, signal_number) < 0)
        kill(command->group, signal_number);
}

void command_resize(const struct guest_command *command, struct window_size window)
{
    struct winsize size = { .ws_row = window.rows, .ws_col = window.columns };

    if (command->terminal_fd >= 0)
        ioctl(command->terminal_fd, TIOCSWINSZ, &size);
}
