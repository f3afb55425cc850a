/* Published ports. Each connection crosses the channel, and the agent connects to the port within the guest. */
#pragma once

#include "base/fd.h"
#include "base/poller.h"
#include "keeper/loop.h"

struct ports {
    struct fds listeners; /* one for each of the spec's ports */
    poller_slot first_slot;
    uint32_t *connections; /* the id of each connection on the channel */
    size_t connection_count;
};

extern const struct loop_part ports_part;

int ports_listen(struct sandbox *sandbox, struct error *error);
void ports_close(struct sandbox *sandbox);
