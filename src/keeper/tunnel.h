/*
 * The keeper's end of a network that crosses the channel (net/tunnel.h). Each connection becomes a socket pair,
 * whose other end the gateway gets. Destinations need no check: a guest could really dial any that it claims.
 */
#pragma once

#include "keeper/loop.h"
#include "proto/frame.h"

struct tunnel {
    int fd; /* to the gateway */
    struct tunnel_connection *connections;
    size_t count, waiting_count;
};

extern const struct loop_part tunnel_part;

int tunnel_start(struct sandbox *sandbox, struct error *error);
/* Handles a FRAME_OPEN or a FRAME_DATAGRAM from the guest. */
int tunnel_take_frame(struct sandbox *sandbox, const struct frame *frame);
/* Whether the gateway may have yet to get something that the guest sent. */
bool tunnel_is_sending(const struct sandbox *sandbox);
void tunnel_close(struct sandbox *sandbox);
