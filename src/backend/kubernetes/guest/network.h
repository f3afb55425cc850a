/* What keeps a pod off the cluster's network: the pod's own lock, or else a NetworkPolicy that a probe has tried. */
#pragma once

#include "base/error.h"

/* POD_LOCK: lets nothing in or out but `direct`, which ends with NULL, and redirects the rest to the agent. */
int pod_network_lock(char *const *direct, struct error *error);
/* Returns a listener that the probe's other pod can dial, or a negative errno. */
int pod_network_listen(void);
/* POD_DIAL: prints what the pod can reach. `words` ends with NULL. */
int pod_network_dial(char *const *words, struct error *error);
