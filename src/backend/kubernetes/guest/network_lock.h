/* POD_LOCK: the lock on a pod's network namespace. */
#pragma once

#include "base/error.h"

/* Lets nothing in or out but `direct`, which ends with NULL, and redirects the rest to the agent. */
int pod_lock_network(char *const *direct, struct error *error);
