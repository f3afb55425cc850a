/* Builds the one nftables table that hushbox makes in a guest's network namespace. */
#pragma once

#include "net/netlink.h"
#include "policy/rule.h"

#include <linux/netfilter/nfnetlink.h>

enum nftables_chain {
    CHAIN_REDIRECT, /* sees the first packet of what goes out */
    CHAIN_OUT,      /* these two drop what no rule accepts */
    CHAIN_IN,
};

enum nftables_verdict {
    VERDICT_ACCEPT,
    VERDICT_DROP,
    VERDICT_REDIRECT, /* to CAPTURE_PORT; the match must have a protocol */
};

/* What is left zero matches every packet. */
struct nftables_match {
    const struct network *to;
    uint8_t protocol;
    struct port_range ports;               /* of TCP's destination */
    struct port_range icmp_types;          /* each at most 255 */
    bool is_from_loopback, is_to_loopback; /* at most one */
    bool is_known;                         /* to conntrack, as part of a connection that has been answered */
};

void nftables_begin(struct netlink_batch *batch);
void nftables_add_chain(struct netlink_batch *batch, enum nftables_chain chain);
void nftables_add_rule(struct netlink_batch *batch, enum nftables_chain chain, const struct nftables_match *match,
                       enum nftables_verdict verdict);
/* The whole batch takes effect, or none of it. */
int nftables_commit(struct netlink_batch *batch, int netfilter_fd);
