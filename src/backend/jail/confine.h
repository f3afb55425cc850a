/* The last step before the agent runs: giving up all that the set-up needed. */
#pragma once

#include "backend/jail/ids.h"
#include "backend/jail/view.h"

/* Whether Landlock can keep a guest from every Unix socket that it did not make, wherever that lies. */
bool confine_can_close_sockets(void);
/* 0 if RLIMIT_NPROC counts the processes of one user namespace alone, and so can hold a guest to a number. */
int confine_probe_pids(struct error *error);
int confine_guest(const struct view *view, const struct ids *ids, uint64_t max_pids, struct error *error);
/* On top of that. */
int confine_hypervisor(uint64_t max_data_bytes, uint64_t stack_bytes, struct error *error);
/*
 * Makes a process, or with 0 this one, and all its children the kernel's first choice when the host runs out of memory.
 * That includes the agent, whose end frees the memory-backed folders. If root sets it, the guest cannot lower it.
 */
int confine_kill_first(pid_t pid, struct error *error);
