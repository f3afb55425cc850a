/*
 * The guest's network. Its namespace has only `lo`, so a mistake fails closed. Whatever is sent to an address that is
 * not the guest's own is redirected to sockets on that loopback, which the gateway holds from outside.
 */
#pragma once

#include "base/error.h"
#include "base/message.h"
#include "policy/policy.h"

/* Besides loopback the guest has these, or look-ups with AI_ADDRCONFIG would fail. */
#define CAPTURE_GUEST_V4 "192.0.0.2"
#define CAPTURE_GUEST_V6 "fd68:7573:6862::2"
/* Unassigned, so that it is in no program's way. */
#define CAPTURE_PORT 4
#define CAPTURE_DNS_PORT 53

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
};

#define CAPTURE_MAX_SOCKETS (2 * POLICY_MAX_HOST_PORTS + 16)

/* Zeroed, it is empty. */
struct capture {
    int fds[CAPTURE_MAX_SOCKETS];
    uint8_t roles[CAPTURE_MAX_SOCKETS];
    size_t count;
    int redirect_errno; /* why the kernel refused to redirect; if not 0, the gateway is an explicit proxy */
};

/* Sets up the current network namespace, in which the caller must be privileged. */
int capture_set_up(const struct policy *policy, struct capture *out, struct error *error);
void capture_free(struct capture *capture);

int capture_send(int socket_fd, uint32_t type, const struct capture *capture);
int capture_take(struct message *message, struct capture *out);

/* Installs the nftables rules through a NETLINK_NETFILTER socket. */
int capture_redirect(int netfilter_fd);
/* Where a datagram that came from `source` to the redirect's socket was going. */
int capture_original_destination(int netfilter_fd, const struct endpoint *source, struct endpoint *out);
