#include "net/redirect.h"

#include "net/capture.h"
#include "net/nftables.h"

#include <linux/netfilter/nfnetlink_conntrack.h>

int redirect_install(int netfilter_fd)
{
    AUTO(netlink_batch_free) struct netlink_batch batch = { 0 };
    struct network own;

    nftables_begin(&batch);
    nftables_add_chain(&batch, CHAIN_REDIRECT);
    for (struct span rest = SPAN(CAPTURE_OWN_NETWORKS); rest.len && network_parse(span_next(&rest, ' '), &own);)
        nftables_add_rule(&batch, CHAIN_REDIRECT, &(struct nftables_match){ .to = &own }, VERDICT_ACCEPT);
    nftables_add_rule(&batch, CHAIN_REDIRECT, &(struct nftables_match){ .protocol = IPPROTO_TCP }, VERDICT_REDIRECT);
    nftables_add_rule(&batch, CHAIN_REDIRECT, &(struct nftables_match){ .protocol = IPPROTO_UDP }, VERDICT_REDIRECT);
    return nftables_commit(&batch, netfilter_fd);
}

int redirect_original_destination(int netfilter_fd, const struct endpoint *source, struct endpoint *out)
{
    AUTO(netlink_batch_free) struct netlink_batch batch = { 0 };
    AUTO_BUF struct buf reply = { 0 };
    bool v4 = address_is_v4(&source->address);
    uint16_t from_port = htons(CAPTURE_PORT), to_port = htons(source->port);
    uint8_t protocol = IPPROTO_UDP;
    struct nfgenmsg header = { .nfgen_family = v4 ? AF_INET : AF_INET6 };
    /* The flow is found by what an answer to it would look like. */
    struct address loopback = address_constant(v4 ? "127.0.0.1" : "::1");

    netlink_begin(&batch, NFNL_SUBSYS_CTNETLINK << 8 | IPCTNL_MSG_CT_GET, 0, span_make(&header, sizeof(header)));
    size_t tuple = netlink_nest(&batch, CTA_TUPLE_REPLY), part = netlink_nest(&batch, CTA_TUPLE_IP);
    netlink_put(&batch, v4 ? CTA_IP_V4_SRC : CTA_IP_V6_SRC, address_bytes(&loopback));
    netlink_put(&batch, v4 ? CTA_IP_V4_DST : CTA_IP_V6_DST, address_bytes(&source->address));
    netlink_end_nest(&batch, part);
    part = netlink_nest(&batch, CTA_TUPLE_PROTO);
    netlink_put(&batch, CTA_PROTO_NUM, span_make(&protocol, 1));
    netlink_put(&batch, CTA_PROTO_SRC_PORT, span_make(&from_port, sizeof(from_port)));
    netlink_put(&batch, CTA_PROTO_DST_PORT, span_make(&to_port, sizeof(to_port)));
    netlink_end_nest(&batch, part);
    netlink_end_nest(&batch, tuple);

    int r = netlink_exchange(netfilter_fd, &batch, &reply);
    if (r < 0)
        return r;
    struct span original = netlink_find(span_skip(buf_span(&reply), sizeof(struct nfgenmsg)), CTA_TUPLE_ORIG);
    struct span address = netlink_find(netlink_find(original, CTA_TUPLE_IP), v4 ? CTA_IP_V4_DST : CTA_IP_V6_DST);
    struct reader port = reader_of(netlink_find(netlink_find(original, CTA_TUPLE_PROTO), CTA_PROTO_DST_PORT));

    out->port = wire_get_u16(&port);
    if (port.failed || address.len != address_bytes(&loopback).len)
        return -EPROTO;
    out->address = loopback;
    memcpy(out->address.bytes + sizeof(out->address.bytes) - address.len, address.data, address.len);
    return 0;
}
