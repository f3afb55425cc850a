/* Relays datagrams for udp: rules, and refuses the rest with ICMP, so that a client falls back at once. */
#pragma once

#include "gateway/gateway.h"

void udp_take(struct gateway *gateway, const struct tunnel_packet *tunnel_packet);
/* Ends the flows that the policy no longer allows. */
void udp_review(struct gateway *gateway);
