/* The sockets that capture a guest's traffic (net/capture.h), and the messages that hand them over or ask for more. */
#pragma once

#include "policy/policy.h"
#include "proto/message.h"
#include "proto/tunnel_packet.h"

#define CAPTURE_MAX_SOCKETS (2 * POLICY_MAX_HOST_PORTS + 16)

/* Zeroed, it is empty. */
struct capture {
    int fds[CAPTURE_MAX_SOCKETS];
    uint8_t roles[CAPTURE_MAX_SOCKETS];
    size_t count;
    int redirect_errno; /* why the kernel refused to redirect; if not 0, the gateway is an explicit proxy */
    bool has_v6;        /* known only where the sockets were made */
};

/* Both move the sockets, and so leave their source without any. */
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
