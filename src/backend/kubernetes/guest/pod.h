/* The agent's parts in a Kubernetes pod: see backend/kubernetes/protocol.h. */
#pragma once

#include "agent/agent.h"
#include "backend/kubernetes/protocol.h"

/* pod.c. `words` ends with NULL. Returns the exit status. */
int pod_main(struct agent_place *place, char **words);

/*
 * Each init takes one connection, on an abstract socket of its own name, before any of the guest's code has run. To the
 * guest's goes a message with the channel and the folder of files. It answers with its root, folder and variables.
 */
int pod_connect(const char *name);

/* porter.c: POD_ATTACH. `copy_path` may be NULL. */
int sidecar_run(const char *copy_path, struct error *error);

/* probe.c: a descriptor that pods can dial, or a negative errno; and POD_DIAL. */
int probe_listen(void);
int probe_dial(char *const *words, struct error *error);
