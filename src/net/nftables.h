/* Builds the one nftables table that hushbox makes in a guest's network namespace. */
#pragma once

#include "net/netlink.h"
#include "policy/rule.h"

#include <linux/netfilter/nfnetlink.h>

enum nftables_chain {
    CHAIN_REDIRECT, /* sees the first packet of each outgoing flow */
    CHAIN_OUT,      /* CHAIN_OUT and CHAIN_IN drop what no rule accepts */
    CHAIN_IN,
};

enum nftables_verdict {
    VERDICT_ACCEPT,
    VERDICT_DROP,
    VERDICT_REDIRECT, /* to CAPTURE_PORT; the match must have a protocol */
};

/* A field that is left zero matches every packet. */
struct nftables_match {
    const struct network *to;
    uint8_t protocol;
    struct port_range ports;               /* TCP destination ports */
    struct port_range icmp_types;          /* each at most 255 */
    bool is_from_loopback, is_to_loopback; /* set at most one of the two */
    bool is_known;                         /* conntrack knows the packet as part of an answered connection */
};

void nftables_begin(struct netlink_batch *batch);
void nftables_add_chain(struct netlink_batch *batch, enum nftables_chain chain);
void nftables_add_rule(struct netlink_batch *batch, enum nftables_chain chain, const struct nftables_match *match,
                       enum nftables_verdict verdict);
/* The whole batch takes effect, or none of it. */
int nftables_commit(struct netlink_batch *batch, int netfilter_fd);
