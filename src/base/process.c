#include "base/process.h"

#include "base/fd.h"
#include "base/path.h"

#include <dlfcn.h>
#include <link.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define HELPERS_FROM_BIN "../libexec/hushbox"
#define MAIN_HELPER "hushbox-keeper"
#define CANNOT_RUN 255

static int plan_descriptors(posix_spawn_file_actions_t *actions, const struct process_plan *plan)
{
    int count = (int)COUNT(plan->fds), spare = count, r = 0;

    /* Each descriptor goes by way of a spare number, since its present number may be another's target. */
    for (int i = 0; i < count; i++)
        spare = MAX(spare, plan->fds[i] + 1);
    for (int i = 0; i < count && r == 0; i++)
        if (plan->fds[i] >= 0)
            r = posix_spawn_file_actions_adddup2(actions, plan->fds[i], spare + i);
    for (int i = 0; i < count && r == 0; i++)
        r = plan->fds[i] >= 0 ? posix_spawn_file_actions_adddup2(actions, spare + i, i)
                              : posix_spawn_file_actions_addopen(actions, i, "/dev/null", O_RDWR, 0);
    return r ? r : posix_spawn_file_actions_addclosefrom_np(actions, count);
}

int process_start(struct process *out, const struct process_plan *plan)
{
    char *const no_variables[] = { NULL };
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t all, none;

    sigfillset(&all);
    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, (short)(POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK |
                                                  (plan->new_session ? POSIX_SPAWN_SETSID : 0)));
    posix_spawn_file_actions_init(&actions);

    int r = plan_descriptors(&actions, plan);
    if (r == 0)
        r = posix_spawn_file_actions_addchdir_np(&actions, plan->folder ? plan->folder : "/");
    if (r == 0)
        r = posix_spawn(&out->pid, plan->path, &actions, &attributes, plan->argv,
                        plan->envp ? plan->envp : no_variables);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    if (r != 0)
        out->pid = 0;
    return -r;
}

static _Noreturn void become(const struct process_plan *plan, pid_t parent)
{
    int status = plan->cannot_run_status ? plan->cannot_run_status : CANNOT_RUN;

    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent || setsid() < 0)
        _exit(status);
    for (int i = STDIN_FILENO; i <= STDERR_FILENO; i++)
        if (dup2(plan->fds[i] >= 0 ? plan->fds[i] : open("/dev/null", O_RDWR), i) < 0)
            _exit(status);
    closefrom(STDERR_FILENO + 1);
    signal(SIGPIPE, SIG_DFL);
    signal(SIGXFSZ, SIG_DFL);
    if (chdir(plan->folder ? plan->folder : "/") == 0)
        execve(plan->path, plan->argv, plan->envp ? plan->envp : (char *[]){ NULL });
    if (plan->fds[STDERR_FILENO] >= 0) /* a caller with threads gives none, as perror() takes locks */
        perror(plan->path);
    _exit(status);
}

int process_start_bound(struct process *out, const struct process_plan *plan)
{
    pid_t parent = getpid(), pid = fork();

    if (pid == 0)
        become(plan, parent);
    out->pid = MAX(pid, 0);
    return pid < 0 ? -errno : 0;
}

int process_start_helper(struct process *out, const char *path, int *control_fd, struct error *error)
{
    AUTO_CLOSE int ours = -1;
    AUTO_CLOSE int theirs = -1;
    int r = fd_make_pair(&ours, &theirs, error);

    if (r < 0)
        return r;

    char *const argv[] = { (char *)path_base(path), NULL };
    /* Helpers print nothing, but the dynamic loader needs stderr to name a missing library. */
    int error_fd = fcntl(STDERR_FILENO, F_GETFD) == 0 ? STDERR_FILENO : -1;
    struct process_plan plan = { .path = path, .argv = argv, .fds = { -1, -1, error_fd, theirs }, .new_session = true };
    if ((r = process_start(out, &plan)) < 0)
        return error_set(error, r, "start %s", path);
    *control_fd = fd_take(&ours);
    return 0;
}

int process_fork(struct process *out, int *fd, struct error *error)
{
    AUTO_CLOSE int parent_fd = -1;
    AUTO_CLOSE int child_fd = -1;
    int r = fd_make_pair(&parent_fd, &child_fd, error);

    if (r < 0)
        return r;

    pid_t pid = fork();
    if (pid < 0)
        return error_set(error, -errno, "start a process");
    out->pid = pid;
    *fd = fd_take(pid ? &parent_fd : &child_fd);
    return 0;
}

int process_wait(struct process *process)
{
    int status = 0;

    while (process->pid > 0 && waitpid(process->pid, &status, __WALL) < 0 && errno == EINTR)
        continue;
    process->pid = 0;
    return status;
}

int process_kill(struct process *process)
{
    if (process->pid > 0)
        kill(process->pid, SIGKILL);
    return process_wait(process);
}

int process_kill_group(struct process *process)
{
    if (process->pid > 0)
        kill(-process->pid, SIGKILL);
    return process_kill(process);
}

static bool find_in(const char *base, const char *place, const char *name, char *out_path)
{
    char folder[PATH_MAX], candidate[PATH_MAX];

    return path_join(folder, base, span_of(place)) && path_join(candidate, folder, span_of(name)) &&
           access(candidate, F_OK) == 0 && realpath(candidate, out_path);
}

/* The real folder of the first hushbox on PATH. A relative entry would lead into whatever folder is current. */
static bool find_command_folder(char *out)
{
    char folder[PATH_MAX];

    for (struct span rest = span_of(secure_getenv("PATH")); rest.len;)
        if (span_copy(span_next(&rest, ':'), folder, sizeof(folder)) && folder[0] == '/' &&
            find_in(folder, ".", "hushbox", out) && access(out, X_OK) == 0)
            return path_up(out);
    return false;
}

/*
 * Looks in an install around `here`, then in the build tree. A program that links the static library is in neither, so
 * the build's prefix and the install that PATH names come next.
 */
static bool find_helper_folder(const char *here, char *out)
{
    char bin[PATH_MAX];

    if (find_in(here, HELPERS_FROM_BIN, ".", out))
        return true;
    return (find_in(here, ".", MAIN_HELPER, out) || find_in(here, HUSHBOX_HELPER_DIR, MAIN_HELPER, out) ||
            (find_command_folder(bin) && find_in(bin, HELPERS_FROM_BIN, MAIN_HELPER, out))) &&
           path_up(out);
}

int process_find_helper(const char *name, char *out_path, struct error *error)
{
    static const char in_this_object;
    char here[PATH_MAX] = "", folder[PATH_MAX];
    struct link_map *object = NULL;
    Dl_info info;

    bool in_library = dladdr1(&in_this_object, &info, (void **)&object, RTLD_DL_LINKMAP) && object->l_name[0];
    if (in_library ? !realpath(object->l_name, here) : readlink("/proc/self/exe", here, sizeof(here) - 1) < 0)
        return error_set(error, -errno, "find hushbox's own folder; is /proc mounted?");
    path_up(here);
    if (!find_helper_folder(here, folder))
        return error_refuse(error,
                            "%s is missing from %s/" HELPERS_FROM_BIN "; put an install's bin on PATH, or install "
                            "hushbox again, and move an install only as a whole",
                            name, here);
    /* A helper from another install is no substitute, as that install may be another version. */
    if (!find_in(folder, ".", name, out_path))
        return error_refuse(error, "%s is missing from %s; install hushbox again", name, folder);
    return 0;
}
