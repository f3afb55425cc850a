/*
 * A sandbox's groups are made wherever this process may make a group with the controller: one group on v2, and one for
 * each controller on v1.
 *
 * On v2, a group that holds processes cannot have limited children, so the sandbox's group is made beside its caller's,
 * or further up. The sandbox then takes on the limits of each group that it leaves.
 *
 * Three things remove a group: cgroup_destroy(); a janitor process, if the keeper is killed; and the next start's
 * sweep, if the janitor is killed too.
 */
#include "backend/jail/cgroup.h"

#include "base/clock.h"
#include "base/listing.h"
#include "base/secret.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/sysinfo.h>

/* Where nested groups both set one of these knobs, the smaller value counts. */
#define AMOUNT_KNOBS "memory.max memory.high memory.swap.max memory.swap.high memory.zswap.max cpu.max pids.max"
/* For these knobs, the innermost group's value counts. Each line is one setting. */
#define OTHER_KNOBS "cpuset.cpus cpuset.mems io.max rdma.max misc.max"

#define TABLE_MAX_BYTES (16 * MIB)
#define KNOB_MAX_BYTES (64 * KIB)
#define SYSTEMD_WAIT_MS 5000
#define NAME_PREFIX "hushbox_"
#define CPU_PERIOD_US 100000
#define MAKE_TRIES 100
#define REMOVE_TRIES 1000
#define PAUSE_MS 10
#define STAY_CURE "leave out --memory, --cpus and --pids, and it stays there"

static const char *const controllers[FEATURE_COUNT] = {
    [FEATURE_MEMORY] = "memory",
    [FEATURE_CPUS] = "cpu",
    [FEATURE_PIDS] = "pids",
};

/* A folder in which this process can make a group with a given controller, and move its children into that group. */
struct cgroup_place {
    char parent[PATH_MAX];
    bool is_v2;
};

/* The v2 folder that this process has left for a scope of systemd's, or empty. */
static char left_folder[PATH_MAX];

static int read_knob(const char *folder, struct span knob, struct buf *out)
{
    char path[PATH_MAX];

    return path_join(path, folder, knob) ? file_read(AT_FDCWD, path, out, KNOB_MAX_BYTES) : -ENAMETOOLONG;
}

static int write_knob(const char *folder, struct span knob, struct span value)
{
    char path[PATH_MAX];

    return path_join(path, folder, knob) ? file_write(AT_FDCWD, path, value) : -ENAMETOOLONG;
}

static bool lists(struct span list, char separator, const char *word)
{
    while (list.len)
        if (span_is(span_trim(span_next(&list, separator)), word))
            return true;
    return false;
}

/* Finds this process's group in the v1 hierarchy that has `controller`, or in the v2 hierarchy if that is NULL. */
static bool find_own_group(const char *controller, char *out)
{
    AUTO_BUF struct buf table = { 0 };

    file_read(AT_FDCWD, "/proc/self/cgroup", &table, TABLE_MAX_BYTES);
    FOR_EACH_PART (line, buf_span(&table), '\n') {
        span_next(&line, ':');
        struct span attached = span_next(&line, ':');
        if (controller ? lists(attached, ',', controller) : attached.len == 0)
            return span_copy(line, out, PATH_MAX);
    }
    return false;
}

/* Takes a path off a line of mountinfo. Blanks and backslashes, which systemd's names have, are escaped in octal. */
static bool take_path(struct span *line, char *out)
{
    AUTO_BUF struct buf path = { 0 };

    for (struct span rest = span_next(line, ' '); rest.len;) {
        const char *next = rest.data;
        bool is_escape = rest.len >= 4 && next[0] == '\\';

        buf_add_char(&path, (char)(is_escape ? (next[1] & 3) << 6 | (next[2] & 7) << 3 | (next[3] & 7) : next[0]));
        rest = span_skip(rest, is_escape ? 4 : 1);
    }
    return !path.failed && span_copy(buf_span(&path), out, PATH_MAX);
}

/* The folder of find_own_group()'s group, and in `top` the mount point that the folder is under. */
static bool find_own_folder(const char *controller, char *folder, char *top)
{
    AUTO_BUF struct buf table = { 0 };
    char group[PATH_MAX], root[PATH_MAX];

    if (!find_own_group(controller, group))
        return false;
    file_read(AT_FDCWD, "/proc/self/mountinfo", &table, TABLE_MAX_BYTES);
    FOR_EACH_PART (line, buf_span(&table), '\n') {
        for (int i = 0; i < 3; i++)
            span_next(&line, ' ');
        if (!take_path(&line, root) || !take_path(&line, top))
            continue;
        while (line.len && !span_is(span_next(&line, ' '), "-"))
            continue;
        bool is_wanted = span_is(span_next(&line, ' '), controller ? "cgroup" : "cgroup2");
        span_next(&line, ' ');
        if (is_wanted && (!controller || lists(line, ',', controller)) && path_within(group, root) &&
            path_join(folder, top, span_of(path_below(group, root))) && path_exists_in(folder, "cgroup.procs"))
            return true;
    }
    return false;
}

static bool can_be_v2_parent(const char *folder, const char *controller)
{
    AUTO_CLOSE int fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_BUF struct buf text = { 0 };
    char request[32];

    if (fd < 0 || access(folder, W_OK) < 0 || faccessat(fd, "cgroup.procs", W_OK, 0) < 0)
        return false;
    /* Only the true root, which has no type, may have both processes and controlled children. */
    if (faccessat(fd, "cgroup.type", F_OK, 0) == 0 && file_read(fd, "cgroup.procs", &text, 0) < 0)
        return false;
    if (file_read(fd, "cgroup.subtree_control", &text, 4 * KIB) == 0 && lists(buf_span(&text), ' ', controller))
        return true;
    snprintf(request, sizeof(request), "+%s", controller);
    return file_write(fd, "cgroup.subtree_control", span_of(request)) == 0;
}

static int find_place(const char *controller, struct cgroup_place *out, struct error *error)
{
    char top[PATH_MAX];

    out->is_v2 = !find_own_folder(controller, out->parent, top);
    if (!out->is_v2 && access(out->parent, W_OK) == 0)
        return 0;
    if (!out->is_v2)
        return error_refuse(error,
                            "this host has the %s controller on cgroup v1, where only root can make a group; "
                            "run hushbox as root, boot with cgroup v2, or leave the limit out",
                            controller);
    if (!find_own_folder(NULL, out->parent, top))
        return error_refuse(error, "no cgroup file system is mounted; mount cgroup2 on /sys/fs/cgroup, or leave the "
                                   "limit out");
    do {
        if (can_be_v2_parent(out->parent, controller))
            return 0;
    } while (strcmp(out->parent, top) != 0 && path_up(out->parent));
    return error_refuse(error,
                        "no cgroup with the %s controller is delegated to you; run hushbox in a systemd login "
                        "session whose user@.service has Delegate=%s, or as root, or leave the limit out",
                        controller, controller);
}

static bool start_scope(const struct spec *spec, char *unit)
{
    AUTO_STRV struct strv variables = { 0 };
    struct process busctl = { 0 };
    char pid[16];

    snprintf(pid, sizeof(pid), "%d", getpid());
    /* clang-format off */
    char *const argv[] = {
        "busctl", geteuid() == 0 ? "--system" : "--user", "--timeout=5", "call", "org.freedesktop.systemd1",
        "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))",
        unit, "fail", "3", "PIDs", "au", "1", pid, "Delegate", "b", "true", "CollectMode", "s", "inactive-or-failed",
        "0", NULL,
    };
    /* clang-format on */
    if (spec_caller(spec, "XDG_RUNTIME_DIR")[0])
        strv_printf(&variables, "XDG_RUNTIME_DIR=%s", spec_caller(spec, "XDG_RUNTIME_DIR"));
    else
        strv_printf(&variables, "XDG_RUNTIME_DIR=/run/user/%u", geteuid());

    struct process_plan plan = { "/usr/bin/busctl", argv, variables.items, { -1, -1, -1, -1 }, false };
    return process_start(&busctl, &plan) == 0 && process_wait(&busctl) == 0;
}

/*
 * Asks systemd, where it runs, for a delegated scope, and moves this process there: a group made anywhere else in
 * systemd's tree could lose its controllers at the next reload. A failure leaves things as they were.
 */
static void enter_scope(const struct spec *spec)
{
    char unit[64], folder[PATH_MAX], top[PATH_MAX];

    snprintf(unit, sizeof(unit), "hushbox-%d.scope", getpid());
    if (access("/run/systemd/system", F_OK) < 0 || access("/sys/fs/cgroup/cgroup.controllers", F_OK) < 0 ||
        !find_own_group(NULL, folder) || strstr(folder, unit) || !find_own_folder(NULL, left_folder, top) ||
        !start_scope(spec, unit))
        return;
    /* systemd answers when it has queued the job, not when it has done it. */
    for (uint64_t deadline_ms = clock_now_ms() + SYSTEMD_WAIT_MS; clock_now_ms() < deadline_ms; poll(NULL, 0, 1)) {
        if (!find_own_folder(NULL, folder, top) || strcmp(path_base(folder), unit) != 0)
            continue;
        /* The scope's own folder must be free of processes to have controlled children. */
        if (path_join(folder, folder, SPAN("keeper")) && path_make_folders(folder, 0755) == 0 &&
            write_knob(folder, SPAN("cgroup.procs"), SPAN("0")) == 0)
            return;
    }
}

int cgroup_probe(const struct spec *spec, enum feature feature, struct error *error)
{
    struct cgroup_place place;

    enter_scope(spec);
    return find_place(controllers[feature], &place, error);
}

/* The limits that the sandbox inherits when it leaves its caller's v2 group. */
struct departure {
    struct strv settings;    /* the limits of the groups that are left, as KNOB=LINE, the outermost group's first */
    struct strv controllers; /* the controllers that `settings` need */
    char parent[PATH_MAX];   /* of the sandbox's v2 group; empty if the sandbox has none */
    char folder[PATH_MAX];   /* the sandbox's v2 group */
    char keeper[PATH_MAX];   /* this process's group, if the keeper has left the caller's too */
};

static void departure_free_limits(struct departure *departure)
{
    strv_free(&departure->settings);
    strv_free(&departure->controllers);
}

/* False for lines that limit nothing: "max", "max 100000", "sev max", "mlx4_0 hca_handle=max hca_object=max". */
static bool is_limit(struct span line)
{
    struct span first = span_next(&line, ' ');

    if (line.len == 0 || span_is(first, "max"))
        return first.len && !span_is(first, "max");
    while (line.len)
        if (!span_ends(span_next(&line, ' '), "max"))
            return true;
    return false;
}

static void add_setting(struct departure *departure, struct span knob, struct span line)
{
    char controller[16];

    if (span_copy(span_until(knob, "."), controller, sizeof(controller)))
        strv_add_once(&departure->controllers, controller);
    strv_printf(&departure->settings, "%.*s=%.*s", SPAN_ARG(knob), SPAN_ARG(line));
}

/* Reads the limits of the group `left` and of the groups above it, up to the first that holds `parent`. */
static int read_limits(const char *left, const char *parent, struct departure *out, struct error *error)
{
    char above[PATH_MAX];
    int r;

    if (path_within(parent, left) || !path_parent(above, left))
        return 0;
    if ((r = read_limits(above, parent, out, error)) < 0)
        return r;
    FOR_EACH_PART (knob, SPAN(AMOUNT_KNOBS " " OTHER_KNOBS), ' ') {
        AUTO_BUF struct buf text = { 0 };

        if ((r = read_knob(left, knob, &text)) < 0 && r != -ENOENT)
            return error_set(error, r, "read the limit %.*s of %s", SPAN_ARG(knob), left);
        FOR_EACH_PART (line, buf_span(&text), '\n')
            if (is_limit(line))
                add_setting(out, knob, line);
    }
    return out->controllers.failed || out->settings.failed ? error_memory(error) : 0;
}

/* Makes limits comparable: an amount stays as it is, a quota is divided by its period, and "max" exceeds all. */
static long double size_of(struct span value)
{
    uint64_t amount, period;

    if (!span_to_number(span_next(&value, ' '), UINT64_MAX, &amount))
        return (long double)UINT64_MAX;
    return (long double)amount / (long double)(span_to_number(value, UINT64_MAX, &period) && period ? period : 1);
}

/* Lowers a new group's limits to the inherited ones. The group's own limits must be set already. */
static int apply_inherited(const struct departure *departure, const char *folder, struct error *error)
{
    for (size_t i = 0; i < departure->settings.count; i++) {
        struct span value = span_of(departure->settings.items[i]), knob = span_next(&value, '=');
        AUTO_BUF struct buf present = { 0 };
        int r = read_knob(folder, knob, &present);

        if (r == 0 && (span_among(knob, OTHER_KNOBS) || size_of(value) < size_of(span_trim(buf_span(&present)))))
            r = write_knob(folder, knob, value);
        if (r < 0)
            return error_refuse(error,
                                "the sandbox would leave your cgroup, and cannot keep to its %.*s (%s); " STAY_CURE,
                                SPAN_ARG(knob), strerror(-r));
    }
    return 0;
}

static int set_text(const char *folder, const char *knob, const char *value, struct error *error)
{
    int r = write_knob(folder, span_of(knob), span_of(value));

    return r < 0 ? error_set(error, r, "set %s to %s in %s", knob, value, folder) : 0;
}

static int set(const char *folder, const char *knob, uint64_t value, struct error *error)
{
    char text[24];

    snprintf(text, sizeof(text), "%" PRIu64, value);
    return set_text(folder, knob, text, error);
}

static int limit_memory(struct cgroup *cgroup, const char *folder, bool is_v2, uint64_t bytes, struct error *error)
{
    const char *swap_knob = is_v2 ? "memory.swap.max" : "memory.memsw.limit_in_bytes";
    struct sysinfo system;
    int r = set(folder, is_v2 ? "memory.max" : "memory.limit_in_bytes", bytes, error);

    path_join(cgroup->memory_events, folder, span_of(is_v2 ? "memory.events" : "memory.oom_control"));
    /* On v1, a disabled OOM killer is inherited, and a guest at its limit would then hang. */
    if (r < 0 || (!is_v2 && (r = set(folder, "memory.oom_control", 0, error)) < 0))
        return r;
    if (path_exists_in(folder, swap_knob))
        return set(folder, swap_knob, is_v2 ? 0 : bytes, error);
    if (!is_v2)
        return set(folder, "memory.swappiness", 0, error);
    if (sysinfo(&system) == 0 && system.totalswap == 0)
        return 0;
    return error_refuse(error, "--memory cannot be enforced: this kernel does not account for swap; boot with "
                               "swapaccount=1, or leave the limit out");
}

static int limit_cpus(const char *folder, bool is_v2, uint64_t millicpus, struct error *error)
{
    uint64_t quota_us = millicpus * CPU_PERIOD_US / 1000;
    char text[48];

    if (is_v2) {
        snprintf(text, sizeof(text), "%" PRIu64 " %d", quota_us, CPU_PERIOD_US);
        return set_text(folder, "cpu.max", text, error);
    }
    int r = set(folder, "cpu.cfs_period_us", CPU_PERIOD_US, error);
    /* v1 refuses a quota above the parent's, where v2 applies the smaller of the two. */
    if (r == 0 && (r = set(folder, "cpu.cfs_quota_us", quota_us, error)) == -EINVAL)
        return error_refuse(error,
                            "--cpus is more than hushbox's own cgroup has, which cgroup v1 refuses; ask for less");
    return r;
}

/* Locks a group against other keepers' sweeps. Returns the lock's descriptor, or a negative errno. */
static int lock_group(int parent_fd, const char *name)
{
    AUTO_CLOSE int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    return fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 || faccessat(fd, "cgroup.procs", F_OK, 0) < 0 ? -errno
                                                                                                    : fd_take(&fd);
}

/*
 * Removes the groups of keepers that were killed along with their janitors. The lock decides; the pid in a name only
 * saves work, since a keeper of another pid namespace also seems to be gone.
 */
static void sweep(const char *parent)
{
    AUTO_CLOSE int parent_fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_LISTING struct listing listing = { 0 };
    uint64_t pid;

    listing_read(parent_fd, NULL, 0, 0, &listing);
    for (size_t i = 0; i < listing.count; i++) {
        const char *group = listing.items[i].name;
        struct span name = span_of(group);

        if (!span_eat(&name, NAME_PREFIX) || !span_to_number(span_until(name, "_"), INT_MAX, &pid) ||
            kill((pid_t)pid, 0) == 0 || errno != ESRCH)
            continue;

        AUTO_CLOSE int lock_fd = lock_group(parent_fd, group);
        if (lock_fd >= 0)
            unlinkat(parent_fd, group, AT_REMOVEDIR);
    }
}

/* Tries again if another keeper's sweep takes the new group before it is locked. */
static int make_group(const char *folder)
{
    int fd = -ENOENT;

    for (int tries = 0; (fd == -ENOENT || fd == -EWOULDBLOCK) && tries < MAKE_TRIES; tries++) {
        if (tries)
            poll(NULL, 0, PAUSE_MS);
        if (mkdir(folder, 0755) < 0 && (errno != EEXIST || tries == 0))
            return -errno;
        fd = lock_group(AT_FDCWD, folder);
    }
    return fd;
}

static void remove_folders(const struct cgroup *cgroup)
{
    for (size_t i = 0; i < cgroup->folders.count; i++)
        for (int tries = 0; rmdir(cgroup->folders.items[i]) < 0 && errno == EBUSY && tries < REMOVE_TRIES; tries++)
            poll(NULL, 0, PAUSE_MS);
}

static int start_janitor(struct cgroup *cgroup)
{
    int r = process_fork(&cgroup->janitor, &cgroup->janitor_fd, NULL);

    if (r < 0 || cgroup->janitor.pid)
        return r;
    if (dup2(cgroup->janitor_fd, STDIN_FILENO) == STDIN_FILENO && close_range(STDOUT_FILENO, ~0U, 0) == 0 &&
        setsid() > 0)
        fd_drain(STDIN_FILENO);
    remove_folders(cgroup);
    _exit(EXIT_SUCCESS);
}

struct wanted_group {
    uint64_t limit; /* 0 if the group is not wanted */
    struct cgroup_place place;
    char folder[PATH_MAX];
};

/* A process has only one v2 group, so its parent is the highest place, which has every controller of those below. */
static bool raise_parent(struct departure *departure, const struct cgroup_place *place)
{
    return place->is_v2 && strcmp(departure->parent, place->parent) != 0 &&
           (!departure->parent[0] || path_within(departure->parent, place->parent)) &&
           span_copy(span_of(place->parent), departure->parent, sizeof(departure->parent));
}

/* An inherited limit may need a higher parent. The sandbox then leaves more groups, and inherits their limits too. */
static int inherit_limits(struct departure *departure, struct error *error)
{
    char present[PATH_MAX], top[PATH_MAX];
    const char *original = left_folder[0] ? left_folder : present;
    struct cgroup_place place;
    int r;

    if (!find_own_folder(NULL, present, top))
        return 0;
    if (strcmp(present, original) != 0)
        memcpy(departure->keeper, present, sizeof(present));
    for (bool has_risen = true; has_risen;) {
        departure_free_limits(departure);
        if ((r = read_limits(original, departure->parent[0] ? departure->parent : present, departure, error)) < 0)
            return r;
        has_risen = false;
        for (size_t i = 0; i < departure->controllers.count; i++) {
            if (find_place(departure->controllers.items[i], &place, NULL) < 0)
                return error_refuse(error,
                                    "the sandbox would leave your cgroup, and cannot keep to its %s limit, as that "
                                    "controller is not delegated to you; " STAY_CURE,
                                    departure->controllers.items[i]);
            has_risen |= raise_parent(departure, &place);
        }
    }
    return 0;
}

static int add_folder(struct cgroup *cgroup, const char *parent, const char *name, char *folder)
{
    if (!path_join(folder, parent, span_of(name)))
        return -ENAMETOOLONG;
    if (strv_has(&cgroup->folders, folder))
        return 0;
    sweep(parent);
    return strv_add(&cgroup->folders, span_of(folder));
}

static int place_groups(struct cgroup *cgroup, struct wanted_group *groups, bool has_one_id,
                        struct departure *departure, struct error *error)
{
    char name[64];
    uint32_t chance = 0;
    int r;

    random_fill(&chance, sizeof(chance));
    snprintf(name, sizeof(name), NAME_PREFIX "%d_%08x", getpid(), chance);
    for (enum feature f = 0; f < FEATURE_COUNT; f++) {
        r = groups[f].limit ? find_place(controllers[f], &groups[f].place, error) : 0;

        if (r < 0 && f == FEATURE_PIDS && has_one_id)
            groups[f].limit = 0;
        else if (r < 0)
            return error_wrap(error, r, "--%s cannot be enforced", option_table[backend_feature_option(f)].name);
        if (groups[f].limit)
            raise_parent(departure, &groups[f].place);
    }
    if ((r = inherit_limits(departure, error)) < 0)
        return r;
    if (departure->parent[0])
        r = add_folder(cgroup, departure->parent, name, departure->folder);
    for (enum feature f = 0; f < FEATURE_COUNT && r == 0; f++)
        if (groups[f].limit)
            r = add_folder(cgroup, groups[f].place.is_v2 ? departure->parent : groups[f].place.parent, name,
                           groups[f].folder);
    return r < 0 ? error_set(error, r, "place the sandbox's cgroup") : 0;
}

int cgroup_create(struct cgroup *cgroup, const struct guest *guest, uint64_t max_pids, struct error *error)
{
    const struct spec_limits *limits = &guest->spec->limits;

    if (!limits->memory_bytes && !limits->millicpus && !limits->pids)
        return 0;

    struct wanted_group groups[FEATURE_COUNT] = {
        [FEATURE_MEMORY].limit = limits->memory_bytes,
        [FEATURE_CPUS].limit = limits->millicpus,
        [FEATURE_PIDS].limit = limits->pids ? max_pids : 0,
    };
    AUTO(departure_free_limits) struct departure departure = { 0 };
    int r = place_groups(cgroup, groups, guest->has_one_id, &departure, error);
    if (r < 0 || cgroup->folders.count == 0)
        return r;
    if ((r = start_janitor(cgroup)) < 0)
        return error_set(error, r, "start the process that removes the cgroup");
    for (size_t i = 0; i < cgroup->folders.count; i++)
        if ((r = fds_add(&cgroup->holds, make_group(cgroup->folders.items[i]))) < 0)
            return error_set(error, r, "make the cgroup %s", cgroup->folders.items[i]);

    const struct wanted_group *memory = &groups[FEATURE_MEMORY], *cpus = &groups[FEATURE_CPUS];
    if (memory->limit && (r = limit_memory(cgroup, memory->folder, memory->place.is_v2, memory->limit, error)) < 0)
        return r;
    if (cpus->limit && (r = limit_cpus(cpus->folder, cpus->place.is_v2, cpus->limit, error)) < 0)
        return r;
    if (groups[FEATURE_PIDS].limit && (r = set(groups[FEATURE_PIDS].folder, "pids.max", max_pids, error)) < 0)
        return r;
    /* The gateway, in the keeper's group, works for the guest, so it keeps to the inherited limits too. */
    if (departure.keeper[0] && (r = apply_inherited(&departure, departure.keeper, error)) < 0)
        return r;
    return apply_inherited(&departure, departure.folder, error);
}

int cgroup_add(const struct cgroup *cgroup, pid_t pid, struct error *error)
{
    int r = 0;

    for (size_t i = 0; i < cgroup->folders.count && r == 0; i++)
        r = set(cgroup->folders.items[i], "cgroup.procs", (uint64_t)pid, error);
    return r;
}

uint64_t cgroup_memory_kills(const struct cgroup *cgroup)
{
    AUTO_BUF struct buf events = { 0 };
    uint64_t count = 0;

    if (cgroup->memory_events[0])
        file_read(AT_FDCWD, cgroup->memory_events, &events, 4 * KIB);
    FOR_EACH_PART (line, buf_span(&events), '\n')
        if (span_eat(&line, "oom_kill "))
            span_to_number(line, UINT64_MAX, &count);
    return count;
}

void cgroup_destroy(struct cgroup *cgroup)
{
    remove_folders(cgroup);
    if (cgroup->janitor.pid) {
        fd_close(&cgroup->janitor_fd);
        process_kill(&cgroup->janitor);
    }
    fds_free(&cgroup->holds);
    strv_free(&cgroup->folders);
}
