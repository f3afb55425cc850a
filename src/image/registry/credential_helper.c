#include "image/registry/credential_helper.h"

#include "base/clock.h"
#include "base/process.h"
#include "image/caller.h"
#include "image/limits.h"
#include "store/host_program.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define NOT_FOUND "credentials not found"
#define STATUS_NOT_RUN 127

/* Not by process_start(), whose child would outlive a helper that is killed. There may be other threads. */
static _Noreturn void become(const char *path, char *const *envp, pid_t parent, int input_fd, int output_fd)
{
    char *const argv[] = { (char *)path, "get", NULL };

    signal(SIGPIPE, SIG_DFL);
    signal(SIGXFSZ, SIG_DFL);
    /* Our stdout is /dev/null, and our folder is the root. */
    if (setpgid(0, 0) == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent &&
        dup2(STDOUT_FILENO, STDERR_FILENO) >= 0 && dup2(input_fd, STDIN_FILENO) >= 0 &&
        dup2(output_fd, STDOUT_FILENO) >= 0) {
        closefrom(STDERR_FILENO + 1);
        execve(path, argv, envp);
    }
    _exit(STATUS_NOT_RUN);
}

/* Returns the descriptor of its output. */
static int start(struct process *out, const char *path, const char *server, const struct strv *environment)
{
    AUTO_CLOSE int input_fd = -1;
    AUTO_CLOSE int ours = -1;
    AUTO_CLOSE int theirs = -1;
    pid_t self = getpid();
    int r = fd_make_pipe(&input_fd, &ours);

    if (r == 0)
        r = fd_write_all(ours, span_of(server));
    fd_close(&ours);
    if (r < 0 || (r = fd_make_pipe(&ours, &theirs)) < 0)
        return r;
    if ((out->pid = fork()) == 0)
        become(path, environment->items, self, input_fd, theirs);
    return out->pid < 0 ? -errno : fd_take(&ours);
}

static int collect(pid_t pid, int fd, struct buf *out)
{
    uint64_t deadline_ms = clock_now_ms() + LIMIT_CREDENTIAL_HELPER_MS;
    AUTO_CLOSE int pid_fd = (int)syscall(SYS_pidfd_open, pid, 0);

    if (pid_fd < 0)
        return -errno;
    for (;;) {
        int r = caller_wait(fd, POLLIN, deadline_ms);
        ssize_t n = r < 0 ? r : fd_read_some(fd, out, 4 * KIB);

        if (n == 0)
            return caller_wait(pid_fd, POLLIN, deadline_ms);
        if (n < 0 && n != -EINTR)
            return (int)n;
        if (buf_len(out) > LIMIT_LOGIN_BYTES)
            return -EFBIG;
    }
}

int credential_helper_get(const struct spec *spec, const char *name, const char *server, struct buf *out,
                          struct error *error)
{
    AUTO_STRV struct strv environment = { 0 };
    struct process process = { 0 };
    char file[NAME_MAX + 1], path[PATH_MAX];
    int r = -ENOENT;

    if (strv_add_all(&environment, &spec->source_environment) < 0)
        return error_memory(error);
    if (snprintf(file, sizeof(file), CREDENTIAL_HELPER_PREFIX "%s", name) < (int)sizeof(file) && !strchr(name, '/'))
        r = host_program_prepare(spec, file, &environment, path, error);
    if (r == -ENOENT)
        return error_refuse(error, "%s is not on PATH; install it, or take it out of Docker's config.json", file);
    if (r < 0)
        return r;

    AUTO_CLOSE int fd = start(&process, path, server, &environment);
    r = fd < 0 ? fd : collect(process.pid, fd, out);
    if (r < 0) {
        if (process.pid > 0)
            kill(-process.pid, SIGKILL);
        process_kill(&process);
        return error_set(error, r, "get a login from %s; run 'echo %s | %s get' to see why", file, server, file);
    }

    int status = process_wait(&process);
    if (status == 0 || span_contains_nocase(buf_span(out), NOT_FOUND))
        return status == 0;
    return error_refuse(error, "%s failed with status %d; run 'echo %s | %s get' to see why", file,
                        WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), server, file);
}
