/* The jail: namespaces, a layout of the host's files, seccomp and cgroups, with no root and no daemon. */
#pragma once

#include "backend/jail/cgroup.h"
#include "backend/jail/plan.h"
#include "backend/jail/setup.h"

/* A guest's `state`. A backend that builds on the jail puts this first in its state, and uses the functions below. */
struct jail {
    struct plan plan;
    struct ids ids;
    struct cgroup cgroup;
    struct process first; /* the agent, or the hypervisor */
    int setup_fd;
    int tree_fds[SETUP_TREE_FDS]; /* valid once `has_tree` */
    bool has_tree;
    struct fds watched_folders;
    struct strv announced; /* the host paths whose replacement the caller was warned of */
};

int jail_probe(const struct spec *spec, enum feature feature, struct error *error);
/* The jail's plan(). Allocates `state_bytes` of zeroed memory as the guest's `state`. */
int jail_plan_with(struct guest *guest, size_t state_bytes, bool for_real, struct error *error);
void jail_describe(const struct guest *guest, struct buf *out);
/* The first step of a start: makes the private copies, if the guest has those in the place of the file view. */
int jail_make_copies(struct guest *guest, struct error *error);
/* With a hypervisor, makes no channel and no cgroup, and returns once the hypervisor runs. */
int jail_start_with(struct guest *guest, struct hypervisor *hypervisor, struct error *error);
int jail_attend(struct guest *guest, struct error *error);
bool jail_shows(const struct guest *guest, const char *path);
uint64_t jail_memory_kills(const struct guest *guest);
const struct process *jail_kill(struct guest *guest);
int jail_sync(struct guest *guest, enum sync_moment moment, struct error *error);
void jail_destroy(struct guest *guest);
