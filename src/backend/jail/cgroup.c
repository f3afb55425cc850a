#include "backend/jail/cgroup.h"

#include "backend/jail/cgroup_inherit.h"
#include "backend/jail/cgroup_place.h"
#include "base/listing.h"
#include "base/secret.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/sysinfo.h>

#define NAME_PREFIX "hushbox_"
#define CPU_PERIOD_US 100000
#define MAKE_TRIES 100
#define REMOVE_TRIES 1000
#define PAUSE_MS 10

static const char *const controllers[FEATURE_COUNT] = {
    [FEATURE_MEMORY] = "memory",
    [FEATURE_CPUS] = "cpu",
    [FEATURE_PIDS] = "pids",
};

int cgroup_probe(const struct spec *spec, enum feature feature, struct error *error)
{
    struct cgroup_place place;

    cgroup_place_ask_systemd(spec);
    return cgroup_place_find(controllers[feature], &place, error);
}

static int set_text(const char *folder, const char *knob, const char *value, struct error *error)
{
    char path[PATH_MAX];
    int r = path_join(path, folder, span_of(knob)) ? file_write(AT_FDCWD, path, span_of(value)) : -ENAMETOOLONG;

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
    /* On v1 this is inherited, and a guest at its limit would then hang. */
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
    /* Where v2 applies the smaller of the two. */
    if (r == 0 && (r = set(folder, "cpu.cfs_quota_us", quota_us, error)) == -EINVAL)
        return error_refuse(error,
                            "--cpus is more than hushbox's own cgroup has, which cgroup v1 refuses; ask for less");
    return r;
}

/* A descriptor, or a negative errno. */
static int lock_group(int parent_fd, const char *name)
{
    AUTO_CLOSE int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    return fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 || faccessat(fd, "cgroup.procs", F_OK, 0) < 0 ? -errno
                                                                                                    : fd_take(&fd);
}

/*
 * Removes the groups of keepers that were killed along with their janitors. The number in a name only saves work, since
 * a keeper of another pid namespace also seems to be gone.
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

/* Until it is locked, a sweep may take it. */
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
    int ends[2];
    char byte;

    if (pipe2(ends, O_CLOEXEC) < 0)
        return -errno;
    pid_t pid = fork();
    if (pid == 0) {
        if (dup2(ends[0], STDIN_FILENO) == STDIN_FILENO && close_range(STDOUT_FILENO, ~0U, 0) == 0 && setsid() > 0)
            while (read(STDIN_FILENO, &byte, 1) < 0 && errno == EINTR)
                continue;
        remove_folders(cgroup);
        _exit(EXIT_SUCCESS);
    }
    fd_close(&ends[0]);
    if (pid < 0) {
        fd_close(&ends[1]);
        return -errno;
    }
    cgroup->janitor.pid = pid;
    cgroup->janitor_fd = ends[1];
    return 0;
}

struct wanted_group {
    uint64_t limit; /* 0 if this one is not wanted */
    struct cgroup_place place;
    char folder[PATH_MAX];
};

/* What the sandbox takes along from its caller's v2 group. */
struct departure {
    struct inherited_limits limits;
    char parent[PATH_MAX]; /* of the sandbox's v2 group; empty if it has none */
    char folder[PATH_MAX]; /* that group */
    char keeper[PATH_MAX]; /* this process's group, if it has left too */
};

static void departure_free(struct departure *departure)
{
    inherited_limits_free(&departure->limits);
}

/* A process is in one v2 group only. The highest of the places has every controller of those below it. */
static bool raise_parent(struct departure *departure, const struct cgroup_place *place)
{
    return place->is_v2 && strcmp(departure->parent, place->parent) != 0 &&
           (!departure->parent[0] || path_within(departure->parent, place->parent)) &&
           span_copy(span_of(place->parent), departure->parent, sizeof(departure->parent));
}

/* A place that has their controllers may be further up, and then more groups are left. */
static int inherit_limits(struct departure *departure, struct error *error)
{
    struct inherited_limits *limits = &departure->limits;
    char present[PATH_MAX], original[PATH_MAX];
    struct cgroup_place place;
    int r;

    if (!cgroup_place_own(present, original))
        return 0;
    if (strcmp(present, original) != 0)
        memcpy(departure->keeper, present, sizeof(present));
    for (bool has_risen = true; has_risen;) {
        inherited_limits_free(limits);
        if ((r = cgroup_inherit_read(original, departure->parent[0] ? departure->parent : present, limits, error)) < 0)
            return r;
        has_risen = false;
        for (size_t i = 0; i < limits->controllers.count; i++) {
            if (cgroup_place_find(limits->controllers.items[i], &place, NULL) < 0)
                return error_refuse(error,
                                    "the sandbox would leave your cgroup, and cannot keep to its %s limit, as that "
                                    "controller is not delegated to you; " CGROUP_STAY_CURE,
                                    limits->controllers.items[i]);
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
        r = groups[f].limit ? cgroup_place_find(controllers[f], &groups[f].place, error) : 0;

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
    AUTO(departure_free) struct departure departure = { 0 };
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
    /* The gateway works for the guest, so it keeps to them as well. */
    if (departure.keeper[0] && (r = cgroup_inherit_apply(&departure.limits, departure.keeper, error)) < 0)
        return r;
    return cgroup_inherit_apply(&departure.limits, departure.folder, error);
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
