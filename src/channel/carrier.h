/*
 * Carries a guest's network over the channel, where the gateway cannot hold its sockets: each connection as two
 * streams, and each datagram as a frame. keeper/carried.c is the other end.
 */
#pragma once

#include "capture/capture.h"
#include "channel/channel.h"

/* With an empty capture, it does nothing. */
struct carrier {
    struct capture capture;
    poller_slot slots[CAPTURE_MAX_SOCKETS];
    uint32_t open[CHANNEL_MAX_CARRIED];
    size_t open_count;
    uint32_t last_id;
};

/* At the limit, connections wait in the listeners' queues. */
void carrier_watch(struct carrier *carrier, const struct channel *channel, struct poller *poller);
/* With a NULL `poller` it tries every socket, as it must before it tells of the guest's end. */
void carrier_attend(struct carrier *carrier, struct channel *channel, const struct poller *poller);
/* FRAME_DATAGRAM and FRAME_LISTEN. */
int carrier_take_frame(struct carrier *carrier, const struct channel *channel, const struct frame *frame);
