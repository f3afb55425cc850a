/*
 * The guest's network. Its namespace has only `lo`, so a mistake fails closed. Whatever is sent to an address that is
 * not the guest's own is redirected to sockets on that loopback, which the gateway holds from outside, or else the
 * agent (net/tunnel.h).
 */
#pragma once

#include "base/error.h"
#include "proto/guest_sockets.h"

/* The guest has these addresses besides loopback, or look-ups with AI_ADDRCONFIG would fail. */
#define CAPTURE_GUEST_V4 "192.0.0.2"
#define CAPTURE_GUEST_V6 "fd68:7573:6862::2"
/* The source addresses of published ports' clients. They are routed to the guest itself, but no interface has them. */
#define CAPTURE_OUTSIDER_V4 "192.0.0.1"
#define CAPTURE_OUTSIDER_V6 "fd68:7573:6862::1"
#define CAPTURE_OWN_NETWORKS "127.0.0.0/8 " CAPTURE_GUEST_V4 " ::1 " CAPTURE_GUEST_V6
#define CAPTURE_LOOPBACK_INDEX 1
/* The port that traffic is redirected to. It is unassigned, so it is in no program's way. */
#define CAPTURE_PORT 4
#define CAPTURE_DNS_PORT 53

static inline bool capture_is_tunnelled(const struct capture *capture)
{
    return capture->count && capture->roles[0] == SOCKET_TUNNEL;
}

/* Whether the socket at `index` receives the guest's traffic, unlike conntrack's and those that only send ICMP. */
static inline bool capture_has_traffic(const struct capture *capture, size_t index)
{
    return capture->roles[index] <= SOCKET_HOST_UDP || capture->roles[index] == SOCKET_TUNNEL;
}

/* Sets up the current network namespace, in which the caller must be privileged. */
int capture_set_up(struct capture *out, struct error *error);
/* The part of capture_set_up() that gives `lo` the guest's addresses. */
int capture_add_addresses(bool with_default_routes, bool *has_v6, struct error *error);

/* For a namespace where a privileged process has set up the redirection. Only listens, so takes no UDP except DNS. */
int capture_set_up_unprivileged(struct capture *out, struct error *error);

/* The ports of the host:PORT rules, for capture_listen_for_host(), as the body of FRAME_LISTEN. */
void capture_list_host_ports(const struct policy *policy, struct buf *out);
int capture_listen_for_host(struct capture *capture, struct span ports, struct error *error);
void capture_free(struct capture *capture);

/* Accepts a connection on the listener at `index`. Returns a descriptor, or a negative errno. */
int capture_accept(const struct capture *capture, size_t index, struct tunnel_packet *out);
/* Reads a datagram into TUNNEL_PACKET_BUFFER_BYTES. -EAGAIN if none waits; -ENOENT if its destination is unknown. */
int capture_receive(const struct capture *capture, size_t index, char *buffer, struct tunnel_packet *out);
/* Sends a packet back the way that it came. Like any datagram, it may be lost. */
void capture_answer(const struct capture *capture, const struct tunnel_packet *packet);
/* A muted TCP socket ignores all that the guest sends, so that our end seems gone (gateway/connection.h). */
int capture_mute(int fd, bool is_muted);
