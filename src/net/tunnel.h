/*
 * Carries a guest's network over the channel, where the gateway cannot hold its sockets: each connection as two
 * streams, and each datagram as a frame. keeper/tunnel.c is the other end.
 */
#pragma once

#include "net/capture.h"
#include "proto/channel.h"

/* A tunnel whose capture has no sockets does nothing. */
struct guest_tunnel {
    struct capture capture;
    poller_slot slots[CAPTURE_MAX_SOCKETS];
    uint32_t open[CHANNEL_MAX_TUNNELLED];
    size_t open_count;
    uint32_t last_id;
};

/* At CHANNEL_MAX_TUNNELLED connections the listeners are not watched, so new connections wait in their queues. */
void guest_tunnel_watch(struct guest_tunnel *tunnel, const struct channel *channel, struct poller *poller);
/* With a NULL `poller`, tries every socket: what the guest sent must reach the keeper before the guest's end does. */
void guest_tunnel_attend(struct guest_tunnel *tunnel, struct channel *channel, const struct poller *poller);
/* Handles a FRAME_DATAGRAM or a FRAME_LISTEN from the keeper. */
int guest_tunnel_take_frame(struct guest_tunnel *tunnel, const struct channel *channel, const struct frame *frame);
