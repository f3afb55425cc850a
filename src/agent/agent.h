/* The agent's loop: it runs commands for the keeper and reaps orphans, until the channel ends. */
#pragma once

#include "net/tunnel.h"

/* What differs between backends. Zeroed, it is a jail's. */
struct agent_place {
    struct guest_tunnel guest_tunnel;
    bool has_own_kernel;         /* so its caches and its clock are the agent's to look after */
    const char *memory_counters; /* a file with an "oom_kill" line, where the keeper cannot read one */
};

/* With AGENT_CHANNEL_FD and AGENT_FILES_FD in place. */
int agent_serve(struct agent_place *place);
