#include "backend/jail/setup.h"

#include "base/fd.h"
#include "base/landlock.h"
#include "base/seccomp/filters.h"
#include "net/capture.h"
#include "proto/channel.h"

#include <grp.h>
#include <linux/capability.h>
#include <linux/securebits.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

/* Above the descriptors that the agent is given. */
#define SPARE_FD 10
/* Those of hushbox-view. */
#define VIEW_THREADS 2
/* How many descriptors the set-up needs besides one for each entry of the layout. */
#define MAX_OTHER_FDS (64 + CAPTURE_MAX_SOCKETS)

/* Has Landlock keep the guest from every Unix socket that it did not make, but for those that the caller named. */
static int close_host_sockets(const struct layout *layout)
{
    /* A rule set withholds moving files between folders unless that is granted. */
    AUTO_CLOSE int ruleset_fd = landlock_begin(LANDLOCK_RIGHT_RESOLVE_UNIX | LANDLOCK_ACCESS_FS_REFER);
    int r = ruleset_fd < 0 ? ruleset_fd : landlock_allow(ruleset_fd, "/", LANDLOCK_ACCESS_FS_REFER);

    /* A failure is ignored: a path that a guard has covered has nothing to allow. */
    for (size_t i = 0; i < layout->entry_count && r == 0; i++)
        if (layout->entries[i].named)
            landlock_allow(ruleset_fd, layout->entries[i].path, LANDLOCK_RIGHT_RESOLVE_UNIX);
    return r < 0 ? r : landlock_enforce(ruleset_fd);
}

#define BIT(capability) (1U << (capability))
/* What root needs to install packages and to run servers. Each reaches only the guest's own ids and files. */
#define IMAGE_CAPABILITIES \
    (BIT(CAP_CHOWN) | BIT(CAP_DAC_OVERRIDE) | BIT(CAP_FOWNER) | BIT(CAP_FSETID) | BIT(CAP_KILL) | BIT(CAP_SETGID) | \
     BIT(CAP_SETUID) | BIT(CAP_SETPCAP) | BIT(CAP_NET_BIND_SERVICE) | BIT(CAP_SYS_CHROOT))

static int limit_capabilities(uint32_t kept)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { { kept, kept, kept } };
    int r = 0;

    if (!kept)
        r = prctl(PR_SET_SECUREBITS, SECBIT_NOROOT | SECBIT_NOROOT_LOCKED);
    if (r < 0)
        return -errno;
    /* The kernel answers EINVAL past its last capability. */
    for (unsigned long capability = 0; r == 0; capability++)
        if (capability >= 32 || !(kept & BIT(capability)))
            r = prctl(PR_CAPBSET_DROP, capability);
    if (errno != EINVAL)
        return -errno;
    r = (int)syscall(SYS_capset, &header, sets);
    /* An agent that is not root keeps only ambient capabilities across its exec. */
    for (unsigned long capability = 0; r == 0 && capability < 32; capability++)
        if ((kept & BIT(capability)) && getuid() != 0)
            r = prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, capability, 0, 0);
    return r < 0 ? -errno : 0;
}

/* Whether the guest could leave a set-id program of the host's root where someone else can run it. */
static bool writes_as_root(const struct layout *layout, const struct ids *ids)
{
    for (size_t i = 0; i < layout->entry_count; i++)
        if (layout->entries[i].writable && !layout->entries[i].layered && !layout->entries[i].is_volume)
            return ids->mapped;
    return ids->mapped && !ids->has_users;
}

static int limit_resource(__rlimit_resource_t resource, uint64_t most)
{
    struct rlimit limit;

    if (getrlimit(resource, &limit) < 0)
        return -errno;
    limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_max, most);
    return setrlimit(resource, &limit) < 0 ? -errno : 0;
}

int setup_raise_oom_score(pid_t pid, struct error *error)
{
    int r = ids_write_proc(pid, "oom_score_adj", "1000");

    return r < 0 ? error_set(error, r, "have the guest killed first when memory runs out") : 0;
}

/* The last step before the agent runs: gives up all that the set-up needed. */
static int confine_guest(const struct layout *layout, const struct ids *ids, uint64_t max_pids, struct error *error)
{
    int r;

    if ((r = limit_resource(RLIMIT_NPROC, max_pids)) < 0)
        return error_set(error, r, "limit the guest's processes");
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return error_set(error, -errno, "forbid new privileges");
    if (landlock_known_rights() & LANDLOCK_RIGHT_RESOLVE_UNIX)
        r = close_host_sockets(layout);
    if (r < 0)
        return error_set(error, r, "close the host's sockets with Landlock");
    r = limit_capabilities(ids->has_users ? IMAGE_CAPABILITIES : 0);
    if (r < 0)
        return error_set(error, r, "drop capabilities");
    r = filter_install(writes_as_root(layout, ids) ? &filter_mapped_guest : &filter_guest);
    if (r == 0 && ids->has_users && !owners_are_many(&ids->owners))
        r = filter_install(&filter_single_id);
    return r < 0 ? error_set(error, r, "install the seccomp filter; the kernel needs CONFIG_SECCOMP_FILTER") : 0;
}

/* Further limits for the hypervisor, applied after confine_guest(). */
static int confine_hypervisor(const struct hypervisor *hypervisor, struct error *error)
{
    int r;

    /* A core dump would hold the secrets that the guest was given. */
    if ((r = limit_resource(RLIMIT_CORE, 0)) < 0 || (r = limit_resource(RLIMIT_STACK, hypervisor->stack_bytes)) < 0 ||
        (r = limit_resource(RLIMIT_DATA, hypervisor->max_data_bytes)) < 0)
        return error_set(error, r, "limit QEMU's memory");
    /* QEMU has a descriptor for each file that is open in the guest. */
    fd_raise_limit();
    r = filter_install(&filter_hypervisor);
    return r < 0 ? error_set(error, r, "install QEMU's seccomp filter") : 0;
}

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

    /* This process, which holds no brokered secret, owns its files in /proc only while it is dumpable. */
    if (!ids->mapped && prctl(PR_SET_DUMPABLE, 1) < 0)
        r = -errno;
    else if (!ids->mapped)
        r = ids_need_keeper(ids) ? message_send(setup->setup_fd, SETUP_BORN, SPAN(""), NULL, 0)
                                 : ids_write_maps(ids, 0);
    if (r < 0)
        return setup_explain_refusal(r, error);
    if (!ids->mapped && (r = setup_raise_oom_score(0, error)) < 0)
        return r;
    if ((r = message_receive(setup->setup_fd, &go)) < 0)
        return error_set(error, r, "hear from the keeper");
    if (ids->mapped) {
        r = setgroups(0, NULL);
        if (r == 0)
            r = setresgid(ids->inner_gid, ids->inner_gid, ids->inner_gid);
        if (r == 0)
            r = setresuid(ids->inner_uid, ids->inner_uid, ids->inner_uid);
        if (r < 0)
            return error_set(error, -errno, "take the guest's ids");
    }
    /* The agent ends with its channel, but not if stopped. PDEATHSIG follows a thread, and the keeper has only one. */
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
    struct guest_tree tree, outer; /* the guest's, and the hypervisor's around it */
    int result;
    struct error error;
};

static int begin_tree(struct tree_job *job, struct error *error)
{
    struct setup *setup = job->setup;
    struct hypervisor *hypervisor = setup->hypervisor;
    int r;

    /* Root's guest has ids that own nothing and may not reach the sources, so the keeper has opened them. */
    if (!setup->ids.mapped) {
        if ((setup->view.roots.count && (r = view_mount_make(&setup->view, true, error)) < 0) ||
            (r = mounts_open_sources(setup->layout, error)) < 0)
            return r;
        r = hypervisor ? mounts_open_sources(&hypervisor->layout, error)
                       : mounts_open_agent(setup->agent_path, &job->tree, error);
        if (r < 0)
            return r;
    }
    if (setup->view.roots.count && (r = mounts_open_served(setup->layout, &setup->view, &job->tree, error)) < 0)
        return r;
    if (setup->guest->spec->storage.folder[0] &&
        (r = mounts_open_layers(setup->guest, setup->layout, &job->tree.root_fd, error)) < 0)
        return r;
    if (hypervisor && (r = mounts_begin(&hypervisor->layout, &job->outer, NULL, error)) < 0)
        return r;
    return mounts_begin(setup->layout, &job->tree, hypervisor ? &job->outer : NULL, error);
}

static void *run_tree_job(void *context)
{
    struct tree_job *job = context;

    job->result = begin_tree(job, &job->error);
    return NULL;
}

/* Builds the network and the file tree in two threads, as each is slow and they are nearly independent. */
static int build_both(struct tree_job *job, struct error *error)
{
    size_t entry_count =
        job->setup->layout->entry_count + (job->setup->hypervisor ? job->setup->hypervisor->layout.entry_count : 0);
    pthread_t thread;

    /* Grow the table of descriptors now: once two threads share it, growing would wait for an RCU grace period. */
    close(fcntl(job->setup->setup_fd, F_DUPFD_CLOEXEC, (int)entry_count + MAX_OTHER_FDS));

    bool is_parallel = pthread_create(&thread, NULL, run_tree_job, job) == 0;
    int r = build_network(job->setup, error);
    if (is_parallel)
        pthread_join(thread, NULL);
    else
        run_tree_job(job);
    if (r == 0 && job->result < 0)
        *error = job->error;
    return r < 0 ? r : job->result;
}

static int pass_tree(const struct setup *setup, const struct guest_tree *tree)
{
    const struct layout *layout = setup->layout;
    AUTO_BUF struct buf indexes = { 0 };
    /* /proc is not opened by its path, since an image decides where that leads. */
    int proc_fd = layout_entry_at(setup->hypervisor ? &setup->hypervisor->layout : layout, "/proc")->fd;
    int fds[MESSAGE_MAX_FDS] = { openat(proc_fd, "self/ns/user", O_RDONLY | O_CLOEXEC),
                                 openat(proc_fd, "self/ns/mnt", O_RDONLY | O_CLOEXEC), tree->covers_fd };
    size_t count = SETUP_TREE_FDS;

    for (size_t g = 0; g < layout->guard_count; g++) {
        const struct layout_entry *entry = layout_entry_at(layout, layout->guards[g].path);
        bool is_needed = layout->guards[g].kind != GUARD_PIN && layout->guards[g].host_path && entry;

        for (size_t i = SETUP_TREE_FDS; i < count && is_needed; i++)
            is_needed = fds[i] != entry->fd;
        if (!is_needed)
            continue;
        if (count == COUNT(fds))
            return -EMFILE;
        fds[count++] = entry->fd;
        wire_put_u32(&indexes, (uint32_t)(entry - layout->entries));
    }
    return indexes.failed ? -ENOMEM : message_send(setup->setup_fd, SETUP_TREE, buf_span(&indexes), fds, count);
}

static int build(struct setup *setup, struct guest_tree *tree, struct error *error)
{
    struct tree_job job = { setup, GUEST_TREE_INIT, GUEST_TREE_INIT };
    mode_t callers_mask = umask(022);
    int r = build_both(&job, error);

    *tree = job.tree;
    if (r < 0 || (r = mounts_finish(setup->layout, tree, error)) < 0 ||
        (r = mounts_seal(setup->layout, tree, error)) < 0 ||
        (setup->hypervisor && (r = mounts_seal(&setup->hypervisor->layout, &job.outer, error)) < 0) ||
        (r = mounts_enter(setup->hypervisor ? &job.outer : tree, error)) < 0)
        return r;
    if (!setup->layout->has_root)
        umask(callers_mask);
    r = pass_tree(setup, tree);
    return r < 0 ? error_set(error, r, "pass the guest's namespaces out") : 0;
}

/* Keeps only the descriptors in `given`, renumbered from 0, and then starts a session and confines this process. */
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
    /* The limit counts all of the caller's threads in the user namespace, which the file view's server has joined. */
    return confine_guest(setup->layout, &setup->ids,
                         setup->max_pids + (setup->view.roots.count && !setup->ids.mapped ? VIEW_THREADS : 0), error);
}

static int become_agent(struct setup *setup, const struct guest_tree *tree, struct error *error)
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
    r = part_from_keeper(setup, given, hypervisor->given_count, error);
    if (r == 0)
        r = confine_hypervisor(hypervisor, error);
    if (r != 0)
        return r;
    execve(hypervisor->argv.items[0], hypervisor->argv.items, hypervisor->environment.items);
    return error_set(error, -errno, "run %s in the jail", hypervisor->argv.items[0]);
}

void setup_run(struct setup *setup)
{
    struct error error = { "" };
    struct guest_tree tree;

    int r = take_ids(setup, &error);
    if (r == 0)
        r = build(setup, &tree, &error);
    if (r == 0 && setup->hypervisor)
        become_hypervisor(setup, &error);
    else if (r == 0)
        become_agent(setup, &tree, &error);
    message_send(setup->setup_fd, view_mount_is_lost(r) ? SETUP_LOST_VIEW : SETUP_FAILED, span_of(error.message), NULL,
                 0);
    _exit(EXIT_FAILURE);
}
