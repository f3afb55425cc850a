/*
 * The keeper's half of the jail: starts the set-up of backend/jail/setup.h, does the steps that need the keeper, and
 * then keeps the guards in place.
 *
 * When the host renames a file over a guarded one in a system or :direct folder, the kernel drops the mount on it. So
 * the keeper watches the guards' folders, and the guard is back within moments. No secret's source depends on that.
 */
#include "backend/jail/keeper.h"

#include "backend/jail/private_copy/private_copy.h"
#include "backend/spec_rules.h"
#include "backend/view_server.h"
#include "base/clock.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#define POLL_INTERVAL_MS 100
#define END_MAX_MS 60000
/* Each watched folder takes a descriptor. Polling covers any further ones. */
#define WATCH_MAX_FOLDERS 256
/* The set-up makes the network and cgroup namespaces. */
#define NAMESPACES (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS)

/* Uses dnotify: a user has only 128 inotify instances, and closing one takes longer than a whole short run. */
static bool watch_folder(struct jail *jail, const char *folder)
{
    AUTO_CLOSE int fd =
        jail->watched_folders.count < WATCH_MAX_FOLDERS ? open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;

    return fd >= 0 && fcntl(fd, F_NOTIFY, DN_CREATE | DN_MULTISHOT) == 0 &&
           fds_add(&jail->watched_folders, fd_take(&fd)) == 0;
}

/* Sets the guest's `attention_fd`, or where the kernel cannot notify, its `attention_interval_ms`. */
static void watch_guards(struct jail *jail, struct guest *guest)
{
    const struct layout *layout = &jail->plan.layout;
    AUTO_STRV struct strv folders = { 0 };
    char folder[PATH_MAX];
    sigset_t notice;

    sigemptyset(&notice);
    sigaddset(&notice, SIGIO);
    sigprocmask(SIG_BLOCK, &notice, NULL);
    guest->attention_fd = signalfd(-1, &notice, SFD_CLOEXEC | SFD_NONBLOCK);
    FOR_EACH (const struct layout_guard, guard, layout->guards, layout->guard_count) {
        if (guard->kind == GUARD_PIN || !guard->host_path || !path_join(folder, guard->host_path, SPAN("")) ||
            !path_up(folder) || strv_has(&folders, folder))
            continue;
        strv_add(&folders, span_of(folder));
        if (guest->attention_fd < 0 || !watch_folder(jail, folder))
            guest->attention_interval_ms = POLL_INTERVAL_MS;
    }
}

/* Takes a SETUP_TREE, which has all that is needed to put guards back. */
static int take_tree(struct jail *jail, struct message *message)
{
    struct layout *layout = &jail->plan.layout;
    struct reader indexes = reader_of(buf_span(&message->body));

    if (message->fd_count < SETUP_TREE_FDS)
        return -EPROTO;
    for (size_t i = 0; i < SETUP_TREE_FDS; i++)
        jail->tree_fds[i] = fd_take(&message->fds[i]);
    jail->has_tree = true;
    for (size_t i = SETUP_TREE_FDS; i < message->fd_count; i++) {
        uint32_t index = wire_get_u32(&indexes);

        if (indexes.failed || index >= layout->entry_count)
            return -EPROTO;
        layout->entries[index].fd = fd_take(&message->fds[i]);
    }
    return 0;
}

static int restore_guards(const struct jail *jail, struct layout *layout)
{
    struct process helper = { fork() };

    if (helper.pid != 0)
        return helper.pid < 0 || process_wait(&helper) != 0 ? -EIO : 0;
    if (setns(jail->tree_fds[SETUP_TREE_USER_NAMESPACE], CLONE_NEWUSER) < 0)
        _exit(EXIT_FAILURE);
    if (setns(jail->tree_fds[SETUP_TREE_MOUNT_NAMESPACE], CLONE_NEWNS) < 0)
        _exit(EXIT_FAILURE);
    FOR_EACH (const struct layout_guard, guard, layout->guards, layout->guard_count) {
        int r = mounts_guard_is_off(layout, guard)
                    ? mounts_apply_guard(layout, jail->tree_fds[SETUP_TREE_COVERS], guard, NULL)
                    : 0;

        if (r < 0 && r != -ENOENT) /* the file was replaced again, which brings another notification */
            _exit(EXIT_FAILURE);
    }
    _exit(EXIT_SUCCESS);
}

int jail_attend(struct guest *guest, struct error *error)
{
    struct jail *jail = guest->state;
    struct layout *layout = &jail->plan.layout;
    struct signalfd_siginfo notice;
    const char *bare = NULL;

    while (read(guest->attention_fd, &notice, sizeof(notice)) > 0)
        continue;

    FOR_EACH (const struct layout_guard, guard, layout->guards, layout->guard_count) {
        if (!guard->host_path || !mounts_guard_is_off(layout, guard))
            continue;
        bare = guard->host_path;
        if (layout_entry_at(layout, guard->path)->kind == ENTRY_GRANT && !strv_has(&jail->announced, bare) &&
            strv_add(&jail->announced, span_of(bare)) == 0)
            strv_printf(&guest->warnings, "%s was replaced on the host; it is %s again, but for a moment it was not",
                        bare, guard->kind == GUARD_REPLACE ? "hidden" : "protected");
    }
    if (bare && restore_guards(jail, layout) < 0)
        return error_refuse(error,
                            "%s was replaced on the host and cannot be guarded again, so the sandbox was "
                            "ended; run it again",
                            bare);
    return 0;
}

#ifdef __SANITIZE_ADDRESS__
#define NO_IMAGE_AGENT "hushbox-agent-sanitized"
#else
#define NO_IMAGE_AGENT "hushbox-agent"
#endif

int jail_probe(const struct spec *spec, enum feature feature, struct error *error)
{
    struct utsname system;

    if (feature == FEATURE_DISK && spec->storage.is_named && geteuid() != 0)
        return error_refuse(error, "only root can give a named sandbox a disk of its own; leave it out, use 'hushbox "
                                   "run' without a name, or put HUSHBOX_HOME under a quota");
    if (feature == FEATURE_DISK)
        return 0;
    if (feature != FEATURE_PIDS)
        return cgroup_probe(spec, feature, error);
    /* Only a cgroup counts all of an image's users together. Whether the guest has several is known at the start. */
    if (spec->storage.has_root)
        cgroup_probe(spec, feature, NULL);
    if (uname(&system) < 0)
        return error_set(error, -errno, "read the kernel's version");
    /* RLIMIT_NPROC must count the processes of one user namespace alone. */
    if (strverscmp(system.release, "5.14") < 0)
        return error_refuse(error, "Linux %s counts processes for the whole host; use 5.14 or later", system.release);
    return 0;
}

int jail_plan_with(struct guest *guest, size_t state_bytes, bool for_real, struct error *error)
{
    struct jail *jail = guest->state = calloc(1, state_bytes);

    if (!jail)
        return error_memory(error);
    jail->setup_fd = -1;
    jail->plan = (struct plan){ .guest = guest, .spec = guest->spec, .for_real = for_real };

    int r = plan_make(&jail->plan, error);
    if (r < 0 || guest->rules.share_count == 0)
        return r;

    struct error why = { "it still has changes in that" };
    if ((r = view_server_check_device(&why)) == -ENODEV || (r == 0 && private_copy_has_work(guest)))
        return private_copy_plan(guest, state_bytes, why.message, error);
    guest->has_view = layout_serves_grant(&jail->plan.layout);
    return r < 0 ? error_report(error, r, "%s", why.message) : 0;
}

static int jail_plan(struct guest *guest, bool for_real, struct error *error)
{
    return jail_plan_with(guest, sizeof(struct jail), for_real, error);
}

void jail_describe(const struct guest *guest, struct buf *out)
{
    plan_describe(&((const struct jail *)guest->state)->plan, out);
}

static void setup_close(struct setup *setup)
{
    fd_close(&setup->agent_fd);
    fd_close(&setup->channel_fd);
    fd_close(&setup->setup_fd);
    view_mount_free(&setup->view);
    if (setup->layout)
        layout_close_mounts(setup->layout);
    /* Close the mounts only once: the descriptors that the layout gets later, from take_tree(), must stay open. */
    setup->layout = NULL;
    if (setup->hypervisor)
        layout_close_mounts(&setup->hypervisor->layout);
}

/* Does what the jail's first process cannot do for itself: id maps, id-mapped mounts, the OOM score and the cgroup. */
static int admit(struct jail *jail, const struct setup *setup, struct error *error)
{
    const struct ids *ids = &setup->ids;
    AUTO_MESSAGE struct message born = { 0 };
    int r;

    if (ids_need_keeper(ids) && !ids->mapped && (r = message_receive(jail->setup_fd, &born)) < 0)
        return error_set(error, r, "hear from the jail's set-up");
    if (ids_need_keeper(ids) && ids->has_users &&
        (r = owners_write_maps(&ids->owners, jail->first.pid, ids->inner_uid, ids->inner_gid, error)) < 0)
        return r;
    if (ids->mapped && !ids->has_users && (r = ids_write_maps(ids, jail->first.pid)) < 0)
        return error_set(error, r, "give the guest unprivileged ids");
    if (ids->mapped && (r = mounts_map_owners(setup->layout, ids, jail->first.pid, error)) < 0)
        return r;
    if (ids->mapped && (r = setup_raise_oom_score(jail->first.pid, error)) < 0)
        return r;
    return cgroup_add(&jail->cgroup, jail->first.pid, error);
}

/* Follows the set-up until it has made the network, or else until the agent runs. */
static int follow_setup(struct guest *guest, struct error *error)
{
    struct jail *jail = guest->state;
    uint64_t deadline_ms = clock_now_ms() + VIEW_ANSWER_MAX_MS;

    for (;;) {
        AUTO_MESSAGE struct message message = { 0 };

        if (guest->view.fd >= 0 && fd_await(jail->setup_fd, POLLIN, -1, deadline_ms) == -ETIMEDOUT)
            return error_refuse(error,
                                VIEW_HELPER " did not answer for %d s; check that the shared folders can be read",
                                VIEW_ANSWER_MAX_MS / 1000);

        int r = message_receive(jail->setup_fd, &message);
        if (r == 0 && message.type == SETUP_LOST_VIEW)
            return view_server_explain_loss(guest, error);
        if (r == -EPIPE && jail->has_tree)
            return 0;
        if (r == 0 && message.type == SETUP_FAILED)
            return error_refuse(error, "%s", buf_string(&message.body));
        if (r == 0 && message.type == SETUP_NETWORK && (r = capture_take(&message, &guest->capture)) == 0)
            return 0;
        if (r == 0 && message.type == SETUP_TREE)
            r = take_tree(jail, &message);
        if (r < 0 && cgroup_memory_kills(&jail->cgroup))
            return error_refuse(error, "the sandbox itself does not fit in --memory; raise it");
        if (r < 0)
            return error_set(error, r, "hear from the jail's set-up");
    }
}

static bool has_leases(void)
{
    AUTO_BUF struct buf text = { 0 };

    return file_read(AT_FDCWD, "/proc/sys/fs/leases-enable", &text, KIB) == 0 && span_starts(buf_span(&text), "1");
}

static bool shares_anything(const struct layout *layout)
{
    for (size_t i = 0; i < layout->entry_count; i++)
        if (layout->entries[i].kind == ENTRY_GRANT)
            return true;
    return false;
}

/* Clones with the store as the current folder, which, unlike a descriptor, follows into the new mount namespace. */
static pid_t clone_in_store(const struct guest *guest, const struct ids *ids)
{
    if (guest->folders_fd >= 0 && fchdir(guest->folders_fd) < 0)
        return -errno;

    pid_t pid = ids_clone_guest(ids, NAMESPACES);
    int code = errno;
    if (pid != 0 && guest->folders_fd >= 0 && chdir("/") < 0)
        _exit(EXIT_FAILURE);
    return pid < 0 ? -code : pid;
}

static int prepare_agent(struct guest *guest, struct setup *setup, char *path, struct error *error)
{
    struct jail *jail = guest->state;
    int r;

    if ((r = process_find_helper(guest->spec->storage.has_root ? "hushbox-agent" : NO_IMAGE_AGENT, path, error)) < 0 ||
        (r = cgroup_create(&jail->cgroup, guest, setup->max_pids, error)) < 0 ||
        (r = fd_make_pair(&guest->channel_fd, &setup->channel_fd, error)) < 0)
        return r;
    if ((setup->agent_fd = open(path, O_PATH | O_CLOEXEC)) < 0)
        return error_set(error, -errno, "open %s", path);
    guest->takes_promises = has_leases();
    return 0;
}

/* The server loads while the set-up works. Root's guest has ids that cannot open the device, so the keeper mounts. */
static int start_view(struct guest *guest, struct setup *setup, struct error *error)
{
    const struct ids *ids = &setup->ids;

    if (guest->rules.share_count == 0 || guest->copies)
        return 0;
    if (view_server_list_roots(&guest->rules, &setup->view.roots) < 0)
        return error_memory(error);

    struct view_start start = { .roots = setup->view.roots,
                                .uid = ids->mapped ? ids->user_uid : ids->inner_uid,
                                .gid = ids->mapped ? ids->user_gid : ids->inner_gid };
    int r = view_server_start(guest, &start, &setup->view.attach_fd, error);
    if (r == 0 && ids->mapped && view_mount_is_lost(r = view_mount_make(&setup->view, false, error)))
        return view_server_explain_loss(guest, error);
    return r;
}

int jail_start_with(struct guest *guest, struct hypervisor *hypervisor, struct error *error)
{
    struct jail *jail = guest->state;
    const struct spec_limits *limits = &guest->spec->limits;
    char agent_path[PATH_MAX];
    AUTO(setup_close)
    struct setup setup = {
        .hypervisor = hypervisor,
        .guest = guest,
        .layout = &jail->plan.layout,
        .view = VIEW_MOUNT_INIT,
        .max_pids = (limits->pids ? limits->pids : SPEC_DEFAULT_PIDS) + 1, /* one more for the agent */
        .agent_path = agent_path,
        .agent_fd = -1,
        .channel_fd = -1,
        .setup_fd = -1,
    };
    int r = ids_choose(guest, shares_anything(setup.layout), &jail->ids, error);

    if (r < 0)
        return r;
    setup.ids = jail->ids;
    guest->has_one_id = !setup.ids.has_users || !owners_are_many(&setup.ids.owners);
    if ((!hypervisor && (r = prepare_agent(guest, &setup, agent_path, error)) < 0) ||
        (r = start_view(guest, &setup, error)) < 0 || (r = fd_make_pair(&jail->setup_fd, &setup.setup_fd, error)) < 0 ||
        (setup.ids.mapped && (r = mounts_open_sources(setup.layout, error)) < 0) ||
        (setup.ids.mapped && hypervisor && (r = mounts_open_sources(&hypervisor->layout, error)) < 0))
        return r;

    pid_t pid = clone_in_store(guest, &setup.ids);
    if (pid < 0)
        return setup_explain_refusal(pid, error);
    if (pid == 0) {
        fd_close(&jail->setup_fd);
        setup_run(&setup);
    }
    jail->first.pid = pid;
    /* Or the keeper would wait for good for a set-up that has been killed. */
    fd_close(&setup.setup_fd);
    if ((r = admit(jail, &setup, error)) < 0)
        return r;
    setup_close(&setup);
    watch_guards(jail, guest);
    message_send(jail->setup_fd, SETUP_GO, SPAN(""), NULL, 0);
    return follow_setup(guest, error);
}

int jail_make_copies(struct guest *guest, struct error *error)
{
    return guest->copies ? private_copy_start(guest, &((struct jail *)guest->state)->plan.layout, error) : 0;
}

static int jail_start(struct guest *guest, struct error *error)
{
    int r = jail_make_copies(guest, error);

    return r < 0 ? r : jail_start_with(guest, NULL, error);
}

/* The first process is the keeper's to reap, so this job only waits until it has ended, which it does last. */
static int end_guest(const struct jail *jail, struct error *error)
{
    AUTO_CLOSE int fd = (int)syscall(SYS_pidfd_open, jail->first.pid, 0);
    int r =
        fd < 0 || kill(jail->first.pid, SIGKILL) < 0 ? -errno : fd_await(fd, POLLIN, -1, clock_now_ms() + END_MAX_MS);

    return r < 0 ? error_set(error, r, "end the guest, to copy its files") : 0;
}

int jail_sync(struct guest *guest, enum sync_moment moment, struct error *error)
{
    int r = moment == SYNC_AT_END ? end_guest(guest->state, error) : 0;

    return r < 0 ? r : private_copy_sync(guest, moment, error);
}

bool jail_shows(const struct guest *guest, const char *path)
{
    char real[PATH_MAX];

    return realpath(path, real) && (layout_exposes(&((const struct jail *)guest->state)->plan.layout, real) ||
                                    spec_rules_show(&guest->rules, real));
}

uint64_t jail_memory_kills(const struct guest *guest)
{
    return cgroup_memory_kills(&((const struct jail *)guest->state)->cgroup);
}

const struct process *jail_kill(struct guest *guest)
{
    struct jail *jail = guest->state;

    /* A namespace's last user takes it down. In this order, the agent does the mounts and the keeper the network. */
    layout_close_mounts(&jail->plan.layout);
    for (size_t i = 0; jail->has_tree && i < SETUP_TREE_FDS; i++)
        fd_close(&jail->tree_fds[i]);
    if (jail->first.pid > 0)
        kill(jail->first.pid, SIGKILL);
    return &jail->first;
}

void jail_destroy(struct guest *guest)
{
    struct jail *jail = guest->state;

    jail_kill(guest);
    fds_free(&jail->watched_folders);
    strv_free(&jail->announced);
    capture_free(&guest->capture);
    fd_close(&jail->setup_fd);
    /* The first process of a PID namespace is reaped only once all the others are gone. */
    process_wait(&jail->first);
    cgroup_destroy(&jail->cgroup);
    private_copy_free(guest);
    plan_free(&jail->plan);
    free(jail);
}

const struct backend_keeper jail_keeper = {
    .probe = jail_probe,
    .plan = jail_plan,
    .describe = jail_describe,
    .start = jail_start,
    .await_start = follow_setup,
    .attend = jail_attend,
    .kill = jail_kill,
    .shows = jail_shows,
    .memory_kills = jail_memory_kills,
    .sync = jail_sync,
    .destroy = jail_destroy,
};
