/* The agent's loop: it runs commands for the keeper and reaps orphans, until the channel ends. */
#pragma once

#include "net/tunnel.h"

/* What the agent needs to know that differs between backends. A jail's is all zeros. */
struct agent_place {
    struct guest_tunnel guest_tunnel;
    bool has_own_kernel;         /* the agent must then flush the caches and set the clock */
    const char *memory_counters; /* a file with an "oom_kill" line, where the keeper cannot read one */
};

/* Runs the loop. AGENT_CHANNEL_FD and AGENT_FILES_FD must be open. */
int agent_serve(struct agent_place *place);
