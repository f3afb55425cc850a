/* The jail's first process, from its birth in the new namespaces until it becomes the agent. */
#pragma once

#include "backend/jail/mounts.h"

/* Messages on `setup_fd`, which closes when the agent runs. */
enum setup_type {
    SETUP_GO = 1,    /* from the keeper: the id maps and the cgroup are in place */
    SETUP_BORN,      /* to the keeper, before SETUP_GO: newuidmap can now write the id maps */
    SETUP_NETWORK,   /* the guest's sockets, as capture_send() sends them */
    SETUP_TREE,      /* the indexes of the entries with guards; fds: as below, then those entries' mounts */
    SETUP_FAILED,    /* the error's text */
    SETUP_LOST_VIEW, /* it has failed because the file view's server has ended */
};

enum {
    SETUP_TREE_USER_NAMESPACE,
    SETUP_TREE_MOUNT_NAMESPACE,
    SETUP_TREE_COVERS,
    SETUP_TREE_FDS
};

#define HYPERVISOR_MAX_FDS 8

/* What runs in the agent's place where the guest is a VM. The jail then has no network at all. */
struct hypervisor {
    struct layout layout; /* all that the hypervisor sees, besides the guest's layout at HYPERVISOR_GUEST_PATH */
    struct strv argv, environment;
    uint64_t max_data_bytes, stack_bytes; /* of all its private memory, and of each thread */
    struct {
        int fd;           /* borrowed; used if `path` is NULL */
        const char *path; /* in `layout`, where a read-only mount keeps the file from being opened again for writing */
        int flags;
    } given[HYPERVISOR_MAX_FDS]; /* its descriptors, by their numbers */
    size_t given_count;
};

struct setup {
    struct hypervisor *hypervisor; /* or NULL */
    const struct guest *guest;
    struct layout *layout;
    struct view_mount view;
    struct ids ids;
    uint64_t max_pids;
    const char *agent_path;
    int agent_fd, channel_fd, setup_fd;
};

_Noreturn void setup_run(struct setup *setup);
/* Explains why the kernel refused the namespaces, or their use. */
int setup_explain_refusal(int code, struct error *error);
/*
 * Makes process `pid` (0 for this one) and its children the kernel's first choice when the host runs out of memory.
 * That includes the agent, whose end frees the memory-backed folders. A guest cannot lower a score that root has set.
 */
int setup_raise_oom_score(pid_t pid, struct error *error);
