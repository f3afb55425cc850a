/* The keeper's side of the jail. */
#include "backend/jail/keeper.h"

#include "backend/jail/confine.h"
#include "backend/jail/mounts.h"
#include "base/fd.h"

#include <sched.h>
#include <signal.h>

/* The set-up makes the other two. */
#define NAMESPACES (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS)

#ifdef __SANITIZE_ADDRESS__
#define HOST_VIEW_AGENT "hushbox-agent-sanitized"
#else
#define HOST_VIEW_AGENT "hushbox-agent"
#endif

int jail_probe(const struct spec *spec, enum feature feature, struct error *error)
{
    if (feature == FEATURE_DISK && spec->storage.is_named && geteuid() != 0)
        return error_refuse(error, "only root can give a named sandbox a disk of its own; leave it out, use 'hushbox "
                                   "run' without a name, or put HUSHBOX_HOME under a quota");
    if (feature == FEATURE_DISK)
        return 0;
    if (feature != FEATURE_PIDS)
        return cgroup_probe(spec, feature, error);
    /* An image's users are counted together only in a cgroup. Whether that is needed shows at the start. */
    if (spec->storage.has_root)
        cgroup_probe(spec, feature, NULL);
    return confine_probe_pids(error);
}

int jail_plan_with(struct guest *guest, size_t state_bytes, bool for_real, struct error *error)
{
    struct jail *jail = guest->state = calloc(1, state_bytes);

    if (!jail)
        return error_memory(error);
    jail->setup_fd = -1;
    jail->plan.guest = guest;
    jail->plan.spec = guest->spec;
    jail->plan.for_real = for_real;
    return plan_make(&jail->plan, error);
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
    for (size_t i = 0; setup->view && i < setup->view->entry_count; i++)
        fd_close(&setup->view->entries[i].fd);
    /* Only once: the descriptors that the view has later are the watch's. */
    setup->view = NULL;
    for (size_t i = 0; setup->hypervisor && i < setup->hypervisor->view.entry_count; i++)
        fd_close(&setup->hypervisor->view.entries[i].fd);
}

/* What only the keeper can do for the new process. */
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
    if (setup->ids.mapped && (r = mounts_map_owners(setup->view, &setup->ids, jail->first.pid, error)) < 0)
        return r;
    if (ids->mapped && (r = confine_kill_first(jail->first.pid, error)) < 0)
        return r;
    return cgroup_add(&jail->cgroup, jail->first.pid, error);
}

/* Follows the set-up until it has made the network, or else until the agent runs. */
static int follow_setup(struct guest *guest, struct error *error)
{
    struct jail *jail = guest->state;

    for (;;) {
        AUTO_MESSAGE struct message message = { 0 };
        int r = message_receive(jail->setup_fd, &message);

        if (r == -EPIPE && jail->watch.has_tree)
            return 0;
        if (r == 0 && message.type == SETUP_FAILED)
            return error_refuse(error, "%s", buf_string(&message.body));
        if (r == 0 && message.type == SETUP_NETWORK && (r = capture_take(&message, &guest->capture)) == 0)
            return 0;
        if (r == 0 && message.type == SETUP_TREE)
            r = watch_take_tree(&jail->watch, &jail->plan.view, &message);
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

static bool shares_anything(const struct view *view)
{
    for (size_t i = 0; i < view->entry_count; i++)
        if (view->entries[i].kind == ENTRY_GRANT)
            return true;
    return false;
}

/* A current folder, unlike a descriptor, follows a process into its new mount namespace. */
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

    if ((r = process_find_helper(guest->spec->storage.has_root ? "hushbox-agent" : HOST_VIEW_AGENT, path, error)) < 0 ||
        (r = cgroup_create(&jail->cgroup, guest, setup->max_pids, error)) < 0 ||
        (r = fd_make_pair(&guest->channel_fd, &setup->channel_fd, error)) < 0)
        return r;
    if ((setup->agent_fd = open(path, O_PATH | O_CLOEXEC)) < 0)
        return error_set(error, -errno, "open %s", path);
    guest->takes_promises = has_leases();
    return 0;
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
        .view = &jail->plan.view,
        .max_pids = (limits->pids ? limits->pids : SPEC_DEFAULT_PIDS) + 1, /* the agent is not the caller's to count */
        .agent_path = agent_path,
        .agent_fd = -1,
        .channel_fd = -1,
        .setup_fd = -1,
    };
    int r = ids_choose(guest, shares_anything(setup.view), &jail->ids, error);

    if (r < 0)
        return r;
    setup.ids = jail->ids;
    guest->has_one_id = !setup.ids.has_users || !owners_are_many(&setup.ids.owners);
    if ((!hypervisor && (r = prepare_agent(guest, &setup, agent_path, error)) < 0) ||
        (r = fd_make_pair(&jail->setup_fd, &setup.setup_fd, error)) < 0 ||
        (setup.ids.mapped && (r = mounts_open_sources(setup.view, error)) < 0) ||
        (setup.ids.mapped && hypervisor && (r = mounts_open_sources(&hypervisor->view, error)) < 0))
        return r;

    pid_t pid = clone_in_store(guest, &setup.ids);
    if (pid < 0)
        return setup_explain_refusal(pid, error);
    if (pid == 0) {
        fd_close(&jail->setup_fd);
        setup_run(&setup);
    }
    jail->first.pid = pid;
    if ((r = admit(jail, &setup, error)) < 0)
        return r;
    setup_close(&setup);
    watch_start(&jail->watch, &jail->plan.view, guest);
    message_send(jail->setup_fd, SETUP_GO, SPAN(""), NULL, 0);
    return follow_setup(guest, error);
}

static int jail_start(struct guest *guest, struct error *error)
{
    return jail_start_with(guest, NULL, error);
}

int jail_attend(struct guest *guest, struct error *error)
{
    struct jail *jail = guest->state;

    return watch_attend(&jail->watch, &jail->plan.view, guest, error);
}

bool jail_shows(const struct guest *guest, const char *path)
{
    char real[PATH_MAX];

    return realpath(path, real) && view_exposes(&((const struct jail *)guest->state)->plan.view, real);
}

uint64_t jail_memory_kills(const struct guest *guest)
{
    return cgroup_memory_kills(&((const struct jail *)guest->state)->cgroup);
}

void jail_destroy(struct guest *guest)
{
    struct jail *jail = guest->state;

    bool has_run = jail->watch.has_tree;

    /* Whoever lets go of a namespace last takes it down. This way the agent has the mounts, and we the network. */
    watch_free(&jail->watch, &jail->plan.view);
    if (jail->first.pid > 0)
        kill(jail->first.pid, SIGKILL);
    capture_free(&guest->capture);
    fd_close(&jail->setup_fd);
    /* The first process of a PID namespace is reaped only once all the others are gone. */
    process_wait(&jail->first);
    if (has_run)
        plan_review_workspace(&jail->plan);
    cgroup_destroy(&jail->cgroup);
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
    .shows = jail_shows,
    .memory_kills = jail_memory_kills,
    .destroy = jail_destroy,
};
