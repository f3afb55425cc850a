/*
 * Redirects what a guest sends outwards to its loopback. In nft's words, the rules are:
 *
 *     table inet hushbox { chain output { type nat hook output priority -100
 *         ip daddr { 127.0.0.0/8, GUEST } accept
 *         ip6 daddr { ::1, GUEST } accept
 *         meta l4proto { tcp, udp } redirect to :CAPTURE_PORT } }
 */
#pragma once

#include "policy/address.h"

/* Both take a NETLINK_NETFILTER socket of the guest's network namespace. */
int redirect_install(int netfilter_fd);
/* Asks conntrack where a datagram that came from `source` was going before it was redirected. */
int redirect_original_destination(int netfilter_fd, const struct endpoint *source, struct endpoint *out);
