/*
 * One connection or datagram of a guest's, apart from the socket that it came on. Where the gateway cannot hold the
 * guest's sockets, these cross the channel in frames, and then go between the keeper and the gateway as messages on a
 * SOCKET_TUNNEL.
 */
#pragma once

#include "base/wire.h"
#include "policy/address.h"

/* With its header, it fits in one frame. */
#define TUNNEL_PACKET_MAX_PAYLOAD_BYTES 65400
#define TUNNEL_PACKET_BUFFER_BYTES (64 * KIB)

enum socket_role {
    SOCKET_TCP, /* redirected connections, or those to the explicit proxy */
    SOCKET_UDP,
    SOCKET_DNS_TCP,
    SOCKET_DNS_UDP,
    SOCKET_HOST_TCP, /* for one port of a host:PORT rule */
    SOCKET_HOST_UDP,
    SOCKET_CONNTRACK, /* tells where a datagram was going */
    SOCKET_ICMP,      /* these two refuse one */
    SOCKET_ICMP6,
    SOCKET_TUNNEL, /* in place of all those */
};

struct tunnel_packet {
    enum socket_role role;
    uint32_t id;     /* a datagram's socket, by its index; or a tunnelled connection's stream */
    bool is_refusal; /* going back: the port is unreachable, or the connection is to be reset */
    struct endpoint source, dialled;
    struct span payload; /* of a datagram */
    bool is_muted;       /* going back, for a connection that is not reset: see traffic_mute() */
};

static inline bool role_is_stream(enum socket_role role)
{
    return role == SOCKET_TCP || role == SOCKET_DNS_TCP || role == SOCKET_HOST_TCP;
}

static inline bool role_is_datagram(enum socket_role role)
{
    return role == SOCKET_UDP || role == SOCKET_DNS_UDP || role == SOCKET_HOST_UDP;
}

void tunnel_packet_put(struct buf *out, const struct tunnel_packet *packet);
/* The payload points into `bytes`. */
bool tunnel_packet_parse(struct span bytes, struct tunnel_packet *out);

/* These two are for a SOCKET_TUNNEL, which does not block. `fd` is a connection's, or -1. */
int tunnel_packet_send(int socket_fd, const struct tunnel_packet *packet, int fd);
/* `buffer` has TUNNEL_PACKET_BUFFER_BYTES. With a NULL `fd`, none is taken. -EPIPE once the peer has gone. */
int tunnel_packet_receive(int socket_fd, char *buffer, struct tunnel_packet *out, int *fd);
