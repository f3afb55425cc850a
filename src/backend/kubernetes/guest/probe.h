/* Finds out what a pod can reach, to show that a cluster enforces NetworkPolicy. */
#pragma once

#include "base/error.h"

/* Returns a listener that other pods can dial, or a negative errno. */
int probe_listen(void);
/* POD_DIAL. `words` ends with NULL. */
int probe_dial(char *const *words, struct error *error);
