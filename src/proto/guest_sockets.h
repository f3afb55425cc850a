/*
 * How a guest's traffic reaches the gateway. A struct capture hands over the sockets that catch the traffic
 * (net/capture.h). Where the gateway cannot hold those sockets, each connection or datagram is a struct tunnel_packet,
 * which crosses the channel in a frame, and goes between the keeper and the gateway as a message on a SOCKET_TUNNEL.
 */
#pragma once

#include "policy/policy.h"
#include "proto/message.h"

#define CAPTURE_MAX_SOCKETS (2 * POLICY_MAX_HOST_PORTS + 16)
/* With its header, a packet fits in one frame. */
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
    SOCKET_ICMP,      /* the two ICMP sockets are for refusing a datagram */
    SOCKET_ICMP6,
    SOCKET_TUNNEL, /* in place of all the other roles */
};

/* The sockets that catch a guest's traffic, each with its socket_role. A zeroed capture is empty. */
struct capture {
    int fds[CAPTURE_MAX_SOCKETS];
    uint8_t roles[CAPTURE_MAX_SOCKETS];
    size_t count;
    int redirect_errno; /* why the kernel refused to redirect; if not 0, the gateway is an explicit proxy */
    bool has_v6;        /* known only where the sockets were made */
};

/* capture_put() and capture_take() move the sockets, and so leave their source without any. */
void capture_put(struct message *out, struct capture *capture);
int capture_take(struct message *message, struct capture *out);
/* Sends copies of the sockets. */
int capture_send(int socket_fd, uint32_t type, const struct capture *capture);

/* One port of a host:PORT rule. FRAME_LISTEN is a list of these. */
struct host_port {
    bool is_udp;
    uint16_t number;
};

void host_port_put(struct buf *out, const struct host_port *port);
/* Takes the next port off `ports`. */
int host_port_get(struct span *ports, struct host_port *out);

struct tunnel_packet {
    enum socket_role role;
    uint32_t id;     /* a datagram's socket, by its index; or a tunnelled connection's stream */
    bool is_refusal; /* going back: the port is unreachable, or the connection is to be reset */
    struct endpoint source, dialled;
    struct span payload; /* of a datagram */
    bool is_muted;       /* going back, for a connection that is not reset: see capture_mute() */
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

/* Sending and receiving are on a SOCKET_TUNNEL, which does not block. `fd` is a connection's socket, or -1. */
int tunnel_packet_send(int socket_fd, const struct tunnel_packet *packet, int fd);
/* `buffer` has TUNNEL_PACKET_BUFFER_BYTES. With a NULL `fd`, none is taken. -EPIPE once the peer has gone. */
int tunnel_packet_receive(int socket_fd, char *buffer, struct tunnel_packet *out, int *fd);
