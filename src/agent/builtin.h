/* The BUILTIN_ commands of proto/agent_frames.h. */
#pragma once

#include "base/strv.h"

/* Runs a builtin, in a child of the agent whose only descriptors are its three streams. Returns the exit
 * status. */
int builtin_run(const struct strv *argv, bool has_own_kernel);
