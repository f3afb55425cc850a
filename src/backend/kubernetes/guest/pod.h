/* The agent's parts in a Kubernetes pod: see backend/kubernetes/protocol.h. */
#pragma once

#include "agent/agent.h"
#include "backend/kubernetes/protocol.h"

/* network_lock.c: POD_LOCK. Lets nothing in or out but `direct`, which ends with NULL, and redirects the rest. */
int pod_lock_network(char *const *direct, struct error *error);

/*
 * Each init takes one connection, on an abstract socket of its own name, before any of the guest's code has run. To the
 * guest's goes a message with the channel and the folder of files. It answers with its root and pod_facts.
 */
int pod_connect(const char *name);

/* sidecar.c: POD_ATTACH. `copy_path` may be NULL. */
int sidecar_run(const char *copy_path, struct error *error);

/* probe.c: a descriptor that pods can dial, or a negative errno; and POD_DIAL. */
int probe_listen(void);
int probe_dial(char *const *words, struct error *error);
