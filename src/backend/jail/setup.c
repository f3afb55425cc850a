#include "backend/jail/setup.h"

#include "backend/jail/confine.h"
#include "backend/jail/layers.h"
#include "backend/jail/mounts.h"
#include "backend/jail/watch.h"
#include "base/fd.h"
#include "net/capture.h"
#include "proto/channel.h"

#include <grp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>

/* Above the descriptors that the agent is given. */
#define SPARE_FD 10
/* Besides one for each entry of the view. */
#define MAX_OTHER_FDS (64 + CAPTURE_MAX_SOCKETS)

static bool knob_is(const char *path, const char *value)
{
    AUTO_BUF struct buf text = { 0 };

    return file_read(AT_FDCWD, path, &text, KIB) == 0 && span_is(span_trim(buf_span(&text)), value);
}

int setup_explain_refusal(int code, struct error *error)
{
    if (code == -EAGAIN || code == -ENOMEM)
        return error_set(error, code, "start the guest; the host is short of processes or memory");
    if (knob_is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1"))
        return error_refuse(error, "AppArmor restricts user namespaces here; copy share/hushbox/apparmor/hushbox from "
                                   "the install to /etc/apparmor.d/, and run 'sudo systemctl reload apparmor'");
    if (knob_is("/proc/sys/kernel/unprivileged_userns_clone", "0"))
        return error_refuse(error, "user namespaces are turned off for ordinary users; run 'sudo sysctl "
                                   "kernel.unprivileged_userns_clone=1'");
    if (code == -ENOSPC)
        return error_refuse(error, "the limit on namespaces is reached or is zero; raise user.max_user_namespaces and "
                                   "its siblings with sysctl");
    return error_refuse(error,
                        "the kernel refuses the jail's namespaces (%s); in a container, start it with "
                        "--security-opt seccomp=unconfined --security-opt apparmor=unconfined",
                        strerror(-code));
}

static int take_ids(struct setup *setup, struct error *error)
{
    const struct ids *ids = &setup->ids;
    AUTO_MESSAGE struct message go = { 0 };
    int r = 0;

    /* Its files in /proc are its own only while it is dumpable. It holds no brokered secret. */
    if (!ids->mapped && prctl(PR_SET_DUMPABLE, 1) < 0)
        r = -errno;
    else if (!ids->mapped)
        r = ids_need_keeper(ids) ? message_send(setup->setup_fd, SETUP_BORN, SPAN(""), NULL, 0)
                                 : ids_write_maps(ids, 0);
    if (r < 0)
        return setup_explain_refusal(r, error);
    if (!ids->mapped && (r = confine_kill_first(0, error)) < 0)
        return r;
    if ((r = message_receive(setup->setup_fd, &go)) < 0)
        return error_set(error, r, "hear from the keeper");
    if (ids->mapped && (setgroups(0, NULL) < 0 || setresgid(ids->inner_gid, ids->inner_gid, ids->inner_gid) < 0 ||
                        setresuid(ids->inner_uid, ids->inner_uid, ids->inner_uid) < 0))
        return error_set(error, -errno, "take the guest's ids");
    /* The agent also ends with its channel, but not while it is stopped. The keeper has a single thread. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || unshare(CLONE_NEWCGROUP) < 0 ||
        sethostname(JAIL_HOST_NAME, strlen(JAIL_HOST_NAME)) < 0 ||
        mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return setup_explain_refusal(-errno, error);
    return 0;
}

static int build_network(const struct setup *setup, struct error *error)
{
    AUTO(capture_free) struct capture capture = { 0 };
    AUTO_BUF struct buf ports = { 0 };

    if (unshare(CLONE_NEWNET) < 0)
        return setup_explain_refusal(-errno, error);
    if (setup->hypervisor)
        return 0;
    capture_list_host_ports(&setup->guest->spec->policy, &ports);

    int r = ports.failed ? error_memory(error) : capture_set_up(&capture, error);
    if (r == 0 && (r = capture_listen_for_host(&capture, buf_span(&ports), error)) == 0 &&
        (r = capture_send(setup->setup_fd, SETUP_NETWORK, &capture)) < 0)
        return error_set(error, r, "pass the guest's sockets out");
    return r;
}

struct tree_job {
    struct setup *setup;
    struct tree *tree, *outer;
    int result;
    struct error error;
};

static int open_sources(const struct setup *setup, struct tree *tree, struct error *error)
{
    int r = mounts_open_sources(setup->view, error);

    if (r < 0)
        return r;
    return setup->hypervisor ? mounts_open_sources(&setup->hypervisor->view, error)
                             : mounts_open_agent(setup->agent_path, tree, error);
}

static int found_tree(struct tree_job *job)
{
    struct hypervisor *hypervisor = job->setup->hypervisor;
    int r;

    if (!hypervisor)
        return mounts_found(job->setup->view, job->tree, &job->error);
    if ((r = mounts_found(&hypervisor->view, job->outer, &job->error)) < 0 ||
        (r = mounts_begin(&hypervisor->view, job->outer, &job->error)) < 0)
        return r;
    return mounts_found_in(job->setup->view, job->tree, job->outer, HYPERVISOR_GUEST_PATH, &job->error);
}

static void *begin_tree(void *context)
{
    struct tree_job *job = context;
    const struct guest *guest = job->setup->guest;
    struct view *view = job->setup->view;
    /* Root's guest has ids that own nothing, and that may not reach the paths. */
    int r = job->setup->ids.mapped ? 0 : open_sources(job->setup, job->tree, &job->error);

    if (r == 0 && guest->spec->storage.folder[0])
        r = layers_mount(guest, view, &job->tree->root_fd, &job->error);
    job->result = r < 0 || (r = found_tree(job)) < 0 ? r : mounts_begin(view, job->tree, &job->error);
    return NULL;
}

/* The network and the tree each take a good part of the start, and need little of each other. */
static int build_both(struct tree_job *job, struct error *error)
{
    size_t entry_count =
        job->setup->view->entry_count + (job->setup->hypervisor ? job->setup->hypervisor->view.entry_count : 0);
    pthread_t thread;

    /* Growing a table of descriptors that two threads share would wait for an RCU grace period. */
    close(fcntl(job->setup->setup_fd, F_DUPFD_CLOEXEC, (int)entry_count + MAX_OTHER_FDS));

    bool is_parallel = pthread_create(&thread, NULL, begin_tree, job) == 0;
    int r = build_network(job->setup, error);
    if (is_parallel)
        pthread_join(thread, NULL);
    else
        begin_tree(job);
    if (r == 0 && job->result < 0)
        *error = job->error;
    return r < 0 ? r : job->result;
}

static int pass_tree(const struct setup *setup, const struct tree *tree)
{
    const struct view *view = setup->view;
    AUTO_BUF struct buf indexes = { 0 };
    /* Not by its path, which an image decides. */
    int proc_fd = view_entry_at(setup->hypervisor ? &setup->hypervisor->view : view, "/proc")->fd;
    int fds[MESSAGE_MAX_FDS] = { openat(proc_fd, "self/ns/user", O_RDONLY | O_CLOEXEC),
                                 openat(proc_fd, "self/ns/mnt", O_RDONLY | O_CLOEXEC), tree->covers_fd };
    size_t count = WATCH_TREE_FDS;

    for (size_t g = 0; g < view->guard_count; g++) {
        const struct view_entry *entry = view_entry_at(view, view->guards[g].path);
        bool is_needed = view->guards[g].kind != GUARD_PIN && view->guards[g].host_path && entry;

        for (size_t i = WATCH_TREE_FDS; i < count && is_needed; i++)
            is_needed = fds[i] != entry->fd;
        if (!is_needed)
            continue;
        if (count == COUNT(fds))
            return -EMFILE;
        fds[count++] = entry->fd;
        wire_put_u32(&indexes, (uint32_t)(entry - view->entries));
    }
    return indexes.failed ? -ENOMEM : message_send(setup->setup_fd, SETUP_TREE, buf_span(&indexes), fds, count);
}

static int build(struct setup *setup, struct tree *tree, struct error *error)
{
    struct tree outer = { -1, -1, -1, -1 };
    struct tree_job job = { .setup = setup, .tree = tree, .outer = &outer };
    mode_t callers_mask = umask(022);
    int r = build_both(&job, error);

    if (r < 0 || (r = mounts_finish(setup->view, tree, error)) < 0 || (r = mounts_seal(setup->view, tree, error)) < 0 ||
        (setup->hypervisor && (r = mounts_seal(&setup->hypervisor->view, &outer, error)) < 0) ||
        (r = mounts_enter(setup->hypervisor ? &outer : tree, error)) < 0)
        return r;
    if (!setup->view->has_root)
        umask(callers_mask);
    r = pass_tree(setup, tree);
    return r < 0 ? error_set(error, r, "pass the guest's namespaces out") : 0;
}

/* Gives up all but `given`, which become the descriptors from 0 on. */
static int part_from_keeper(struct setup *setup, int *given, size_t count, struct error *error)
{
    sigset_t none;

    setup->setup_fd = fcntl(setup->setup_fd, F_DUPFD_CLOEXEC, SPARE_FD);
    for (size_t i = 0; i < count; i++)
        given[i] = fcntl(given[i], F_DUPFD_CLOEXEC, SPARE_FD);
    for (int i = 0; i < (int)count; i++)
        if (dup2(given[i], i) < 0)
            return error_set(error, -errno, "arrange the guest's descriptors");
    sigemptyset(&none);
    if (close_range((unsigned)count, ~0U, CLOSE_RANGE_CLOEXEC) < 0 || setsid() < 0 ||
        sigprocmask(SIG_SETMASK, &none, NULL) < 0)
        return error_set(error, -errno, "part from the keeper");
    return confine_guest(setup->view, &setup->ids, setup->max_pids, error);
}

static int become_agent(struct setup *setup, const struct tree *tree, struct error *error)
{
    char *const argv[] = { "hushbox-agent", NULL }, *const no_variables[] = { NULL };
    int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    int given[] = { null_fd, null_fd,
                    null_fd, [AGENT_CHANNEL_FD] = setup->channel_fd, [AGENT_FILES_FD] = tree->files_fd };

    setup->agent_fd = fcntl(tree->agent_fd >= 0 ? tree->agent_fd : setup->agent_fd, F_DUPFD_CLOEXEC, SPARE_FD);

    int r = part_from_keeper(setup, given, COUNT(given), error);
    if (r < 0)
        return r;
    execveat(setup->agent_fd, "", argv, no_variables, AT_EMPTY_PATH);
    return error_set(error, -errno, "run hushbox-agent; it must be executable by everyone");
}

static int become_hypervisor(struct setup *setup, struct error *error)
{
    const struct hypervisor *hypervisor = setup->hypervisor;
    int given[HYPERVISOR_MAX_FDS], r;

    for (size_t i = 0; i < hypervisor->given_count; i++) {
        const char *path = hypervisor->given[i].path;

        if ((given[i] = path ? open(path, hypervisor->given[i].flags | O_CLOEXEC) : hypervisor->given[i].fd) < 0)
            return error_set(error, -errno, "open %s in the jail", path ? path : "a descriptor");
    }
    if ((r = part_from_keeper(setup, given, hypervisor->given_count, error)) < 0 ||
        (r = confine_hypervisor(hypervisor->max_data_bytes, hypervisor->stack_bytes, error)) < 0)
        return r;
    execve(hypervisor->argv.items[0], hypervisor->argv.items, hypervisor->environment.items);
    return error_set(error, -errno, "run %s in the jail", hypervisor->argv.items[0]);
}

void setup_run(struct setup *setup)
{
    struct error error = { "" };
    struct tree tree = { -1, -1, -1, -1 };

    if (take_ids(setup, &error) == 0 && build(setup, &tree, &error) == 0)
        setup->hypervisor ? become_hypervisor(setup, &error) : become_agent(setup, &tree, &error);
    message_send(setup->setup_fd, SETUP_FAILED, span_of(error.message), NULL, 0);
    _exit(EXIT_FAILURE);
}
