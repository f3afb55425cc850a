/* The BUILTIN_ commands of proto/agent_frames.h. */
#pragma once

#include "base/strv.h"

/* In a child of the agent that has its three streams and no other descriptor. Returns the exit status. */
int builtin_run(const struct strv *argv, bool has_own_kernel);
