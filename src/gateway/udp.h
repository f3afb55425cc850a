/* Relays datagrams for udp: rules, and refuses the rest with ICMP, so that a client falls back at once. */
#pragma once

#include "capture/capture.h"
#include "gateway/gateway.h"

int udp_start(struct gateway *gateway, const struct capture *capture);
/* Ends the flows that the policy no longer allows. */
void udp_review(struct gateway *gateway);
