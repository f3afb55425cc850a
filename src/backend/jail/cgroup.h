/* --memory, --cpus and --pids, on cgroup v2 and v1. */
#pragma once

#include "backend/keeper.h"
#include "base/fd.h"
#include "base/process.h"

/* A zeroed struct cgroup has no groups. */
struct cgroup {
    struct strv folders; /* one on v2, and one for each controller on v1 */
    struct fds holds;    /* a lock on each folder, which keeps other keepers' sweeps off an empty group */
    char memory_events[PATH_MAX];
    struct process janitor; /* removes the folders if the keeper is killed */
    int janitor_fd;
};

/* 0 if a group with the feature's controller can be made. May move this process into a scope of systemd's. */
int cgroup_probe(const struct spec *spec, enum feature feature, struct error *error);
/*
 * Makes the groups that the limits call for, if any. `max_pids` applies if --pids was given. For a guest with one id,
 * RLIMIT_NPROC enforces --pids by itself, so the pids group is optional.
 */
int cgroup_create(struct cgroup *cgroup, const struct guest *guest, uint64_t max_pids, struct error *error);
int cgroup_add(const struct cgroup *cgroup, pid_t pid, struct error *error);
uint64_t cgroup_memory_kills(const struct cgroup *cgroup);
/* Call this once the guest's processes have ended. */
void cgroup_destroy(struct cgroup *cgroup);
