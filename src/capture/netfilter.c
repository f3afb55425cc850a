/*
 * The redirect, and asking conntrack what it changed. In nft's words, the rules are:
 *
 *     table inet hushbox { chain output { type nat hook output priority -100
 *         ip daddr { 127.0.0.0/8, GUEST } accept
 *         ip6 daddr { ::1, GUEST } accept
 *         meta l4proto { tcp, udp } redirect to :CAPTURE_PORT } }
 */
#include "capture/capture.h"
#include "capture/netlink.h"

#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_conntrack.h>

#define TABLE "hushbox"
#define CHAIN "output"
#define NAT_PRIORITY (-100)
#define V4_DESTINATION_OFFSET 16
#define V6_DESTINATION_OFFSET 24

static void begin(struct netlink_batch *batch, unsigned type, uint16_t flags, uint8_t family)
{
    struct nfgenmsg header = { .nfgen_family = family, .res_id = htons(NFNL_SUBSYS_NFTABLES) };

    netlink_begin(batch, (uint16_t)type, flags, span_make(&header, sizeof(header)));
}

static void begin_object(struct netlink_batch *batch, unsigned type)
{
    begin(batch, NFNL_SUBSYS_NFTABLES << 8 | type, NLM_F_CREATE | NLM_F_APPEND, NFPROTO_INET);
}

struct expression {
    size_t element, data;
};

static struct expression begin_expression(struct netlink_batch *batch, const char *name)
{
    struct expression expression = { .element = netlink_nest(batch, NFTA_LIST_ELEM) };

    netlink_put_string(batch, NFTA_EXPR_NAME, name);
    expression.data = netlink_nest(batch, NFTA_EXPR_DATA);
    return expression;
}

static void end_expression(struct netlink_batch *batch, struct expression expression)
{
    netlink_end_nest(batch, expression.data);
    netlink_end_nest(batch, expression.element);
}

static void put_value(struct netlink_batch *batch, uint16_t type, struct span value)
{
    size_t nest = netlink_nest(batch, type);

    netlink_put(batch, NFTA_DATA_VALUE, value);
    netlink_end_nest(batch, nest);
}

static void require_register(struct netlink_batch *batch, struct span value)
{
    struct expression compare = begin_expression(batch, "cmp");

    netlink_put_be32(batch, NFTA_CMP_SREG, NFT_REG_1);
    netlink_put_be32(batch, NFTA_CMP_OP, NFT_CMP_EQ);
    put_value(batch, NFTA_CMP_DATA, value);
    end_expression(batch, compare);
}

/* Starts a rule for packets whose meta `key` is `value`. Returns the nest of its expressions. */
static size_t begin_rule(struct netlink_batch *batch, uint32_t key, uint8_t value)
{
    begin_object(batch, NFT_MSG_NEWRULE);
    netlink_put_string(batch, NFTA_RULE_TABLE, TABLE);
    netlink_put_string(batch, NFTA_RULE_CHAIN, CHAIN);

    size_t rule = netlink_nest(batch, NFTA_RULE_EXPRESSIONS);
    struct expression meta = begin_expression(batch, "meta");
    netlink_put_be32(batch, NFTA_META_KEY, key);
    netlink_put_be32(batch, NFTA_META_DREG, NFT_REG_1);
    end_expression(batch, meta);
    require_register(batch, span_make(&value, 1));
    return rule;
}

/* The network's prefix is whole bytes. */
static void add_accept_rule(struct netlink_batch *batch, const char *text)
{
    struct network network;

    network_parse(span_of(text), &network);
    bool v4 = address_is_v4(&network.base);
    struct span prefix = address_bytes(&network.base);
    prefix.len -= (128 - network.bits) / 8;

    size_t rule = begin_rule(batch, NFT_META_NFPROTO, v4 ? NFPROTO_IPV4 : NFPROTO_IPV6);
    struct expression load = begin_expression(batch, "payload");
    netlink_put_be32(batch, NFTA_PAYLOAD_DREG, NFT_REG_1);
    netlink_put_be32(batch, NFTA_PAYLOAD_BASE, NFT_PAYLOAD_NETWORK_HEADER);
    netlink_put_be32(batch, NFTA_PAYLOAD_OFFSET, v4 ? V4_DESTINATION_OFFSET : V6_DESTINATION_OFFSET);
    netlink_put_be32(batch, NFTA_PAYLOAD_LEN, (uint32_t)prefix.len);
    end_expression(batch, load);
    require_register(batch, prefix);

    struct expression accept = begin_expression(batch, "immediate");
    netlink_put_be32(batch, NFTA_IMMEDIATE_DREG, NFT_REG_VERDICT);
    size_t data = netlink_nest(batch, NFTA_IMMEDIATE_DATA), verdict = netlink_nest(batch, NFTA_DATA_VERDICT);
    netlink_put_be32(batch, NFTA_VERDICT_CODE, NF_ACCEPT);
    netlink_end_nest(batch, verdict);
    netlink_end_nest(batch, data);
    end_expression(batch, accept);
    netlink_end_nest(batch, rule);
}

static void add_redirect_rule(struct netlink_batch *batch, uint8_t protocol)
{
    uint16_t port = htons(CAPTURE_PORT);
    size_t rule = begin_rule(batch, NFT_META_L4PROTO, protocol);

    struct expression load = begin_expression(batch, "immediate");
    netlink_put_be32(batch, NFTA_IMMEDIATE_DREG, NFT_REG_1);
    put_value(batch, NFTA_IMMEDIATE_DATA, span_make(&port, sizeof(port)));
    end_expression(batch, load);

    struct expression redirect = begin_expression(batch, "redir");
    netlink_put_be32(batch, NFTA_REDIR_REG_PROTO_MIN, NFT_REG_1);
    end_expression(batch, redirect);
    netlink_end_nest(batch, rule);
}

int capture_redirect(int netfilter_fd)
{
    static const char *const own[] = { "127.0.0.0/8", CAPTURE_GUEST_V4, "::1", CAPTURE_GUEST_V6 };
    AUTO(netlink_batch_free) struct netlink_batch batch = { 0 };

    begin(&batch, NFNL_MSG_BATCH_BEGIN, 0, AF_UNSPEC);
    begin_object(&batch, NFT_MSG_NEWTABLE);
    netlink_put_string(&batch, NFTA_TABLE_NAME, TABLE);

    begin_object(&batch, NFT_MSG_NEWCHAIN);
    netlink_put_string(&batch, NFTA_CHAIN_TABLE, TABLE);
    netlink_put_string(&batch, NFTA_CHAIN_NAME, CHAIN);
    netlink_put_string(&batch, NFTA_CHAIN_TYPE, "nat");
    size_t hook = netlink_nest(&batch, NFTA_CHAIN_HOOK);
    netlink_put_be32(&batch, NFTA_HOOK_HOOKNUM, NF_INET_LOCAL_OUT);
    netlink_put_be32(&batch, NFTA_HOOK_PRIORITY, (uint32_t)NAT_PRIORITY);
    netlink_end_nest(&batch, hook);

    for (size_t i = 0; i < COUNT(own); i++)
        add_accept_rule(&batch, own[i]);
    add_redirect_rule(&batch, IPPROTO_TCP);
    add_redirect_rule(&batch, IPPROTO_UDP);
    begin(&batch, NFNL_MSG_BATCH_END, 0, AF_UNSPEC);
    return netlink_exchange(netfilter_fd, &batch, NULL);
}

int capture_original_destination(int netfilter_fd, const struct endpoint *source, struct endpoint *out)
{
    AUTO(netlink_batch_free) struct netlink_batch batch = { 0 };
    AUTO_BUF struct buf reply = { 0 };
    bool v4 = address_is_v4(&source->address);
    uint16_t from_port = htons(CAPTURE_PORT), to_port = htons(source->port);
    uint8_t protocol = IPPROTO_UDP;
    struct address loopback;

    /* The flow is found by what an answer to it would look like. */
    address_parse(span_of(v4 ? "127.0.0.1" : "::1"), &loopback);
    begin(&batch, NFNL_SUBSYS_CTNETLINK << 8 | IPCTNL_MSG_CT_GET, 0, v4 ? AF_INET : AF_INET6);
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
