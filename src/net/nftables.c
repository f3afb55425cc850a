#include "net/nftables.h"

#include "net/capture.h"

#include <linux/netfilter.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_tables.h>

#define TABLE "hushbox"
#define V4_DESTINATION_OFFSET 16
#define V6_DESTINATION_OFFSET 24
#define DESTINATION_PORT_OFFSET 2

static const struct {
    const char *name, *type;
    uint32_t hook, policy;
    int priority;
} chains[] = {
    [CHAIN_REDIRECT] = { "output", "nat", NF_INET_LOCAL_OUT, NF_ACCEPT, -100 },
    [CHAIN_OUT] = { "out", "filter", NF_INET_POST_ROUTING, NF_DROP, 0 },
    [CHAIN_IN] = { "in", "filter", NF_INET_LOCAL_IN, NF_DROP, 0 },
};

static void begin(struct netlink_batch *batch, unsigned type, uint16_t flags, uint8_t family)
{
    struct nfgenmsg header = { .nfgen_family = family, .res_id = htons(NFNL_SUBSYS_NFTABLES) };

    netlink_begin(batch, (uint16_t)type, flags, span_make(&header, sizeof(header)));
}

static void begin_object(struct netlink_batch *batch, unsigned type)
{
    begin(batch, NFNL_SUBSYS_NFTABLES << 8 | type, NLM_F_CREATE | NLM_F_APPEND, NFPROTO_INET);
}

void nftables_begin(struct netlink_batch *batch)
{
    begin(batch, NFNL_MSG_BATCH_BEGIN, 0, AF_UNSPEC);
    begin_object(batch, NFT_MSG_NEWTABLE);
    netlink_put_string(batch, NFTA_TABLE_NAME, TABLE);
}

int nftables_commit(struct netlink_batch *batch, int netfilter_fd)
{
    begin(batch, NFNL_MSG_BATCH_END, 0, AF_UNSPEC);
    return netlink_exchange(netfilter_fd, batch, NULL);
}

void nftables_add_chain(struct netlink_batch *batch, enum nftables_chain chain)
{
    begin_object(batch, NFT_MSG_NEWCHAIN);
    netlink_put_string(batch, NFTA_CHAIN_TABLE, TABLE);
    netlink_put_string(batch, NFTA_CHAIN_NAME, chains[chain].name);
    netlink_put_string(batch, NFTA_CHAIN_TYPE, chains[chain].type);
    netlink_put_be32(batch, NFTA_CHAIN_POLICY, chains[chain].policy);
    netlink_nest(batch, NFTA_CHAIN_HOOK);
    netlink_put_be32(batch, NFTA_HOOK_HOOKNUM, chains[chain].hook);
    netlink_put_be32(batch, NFTA_HOOK_PRIORITY, (uint32_t)chains[chain].priority);
    netlink_end_nest(batch);
}

static void begin_expression(struct netlink_batch *batch, const char *name)
{
    netlink_nest(batch, NFTA_LIST_ELEM);
    netlink_put_string(batch, NFTA_EXPR_NAME, name);
    netlink_nest(batch, NFTA_EXPR_DATA);
}

static void end_expression(struct netlink_batch *batch)
{
    netlink_end_nest(batch);
    netlink_end_nest(batch);
}

static void put_value(struct netlink_batch *batch, uint16_t type, struct span value)
{
    netlink_nest(batch, type);
    netlink_put(batch, NFTA_DATA_VALUE, value);
    netlink_end_nest(batch);
}

/* The kernel compares byte by byte, so a range of numbers must be big-endian. */
static void require(struct netlink_batch *batch, enum nft_cmp_ops relation, struct span value)
{
    begin_expression(batch, "cmp");
    netlink_put_be32(batch, NFTA_CMP_SREG, NFT_REG_1);
    netlink_put_be32(batch, NFTA_CMP_OP, relation);
    put_value(batch, NFTA_CMP_DATA, value);
    end_expression(batch);
}

static void require_meta(struct netlink_batch *batch, enum nft_meta_keys key, struct span value)
{
    begin_expression(batch, "meta");
    netlink_put_be32(batch, NFTA_META_KEY, key);
    netlink_put_be32(batch, NFTA_META_DREG, NFT_REG_1);
    end_expression(batch);
    require(batch, NFT_CMP_EQ, value);
}

static void require_field(struct netlink_batch *batch, enum nft_payload_bases header, uint32_t offset,
                          struct span first, struct span last)
{
    begin_expression(batch, "payload");
    netlink_put_be32(batch, NFTA_PAYLOAD_DREG, NFT_REG_1);
    netlink_put_be32(batch, NFTA_PAYLOAD_BASE, header);
    netlink_put_be32(batch, NFTA_PAYLOAD_OFFSET, offset);
    netlink_put_be32(batch, NFTA_PAYLOAD_LEN, (uint32_t)first.len);
    end_expression(batch);
    require(batch, NFT_CMP_GTE, first);
    require(batch, NFT_CMP_LTE, last);
}

static void require_destination(struct netlink_batch *batch, const struct network *network)
{
    bool v4 = address_is_v4(&network->base);
    struct span first = address_bytes(&network->base);
    struct address last = network->base;

    for (unsigned bit = network->bits; bit < 128; bit++)
        last.bytes[bit / 8] |= (uint8_t)(0x80 >> bit % 8);
    require_meta(batch, NFT_META_NFPROTO, span_make(&(uint8_t){ v4 ? NFPROTO_IPV4 : NFPROTO_IPV6 }, 1));
    require_field(batch, NFT_PAYLOAD_NETWORK_HEADER, v4 ? V4_DESTINATION_OFFSET : V6_DESTINATION_OFFSET, first,
                  span_make(last.bytes + sizeof(last.bytes) - first.len, first.len));
}

/* Matches ESTABLISHED or RELATED. A packet has one state bit, and both are in one byte, so a range fits any endian. */
static void require_known(struct netlink_batch *batch)
{
    const uint32_t first = NF_CT_STATE_BIT(IP_CT_ESTABLISHED), last = NF_CT_STATE_BIT(IP_CT_RELATED);

    begin_expression(batch, "ct");
    netlink_put_be32(batch, NFTA_CT_KEY, NFT_CT_STATE);
    netlink_put_be32(batch, NFTA_CT_DREG, NFT_REG_1);
    end_expression(batch);
    require(batch, NFT_CMP_GTE, span_make(&first, sizeof(first)));
    require(batch, NFT_CMP_LTE, span_make(&last, sizeof(last)));
}

static void put_match(struct netlink_batch *batch, const struct nftables_match *match)
{
    const uint16_t ports[] = { htons(match->ports.first), htons(match->ports.last) };
    const uint8_t types[] = { (uint8_t)match->icmp_types.first, (uint8_t)match->icmp_types.last };

    if (match->to)
        require_destination(batch, match->to);
    if (match->protocol)
        require_meta(batch, NFT_META_L4PROTO, span_make(&match->protocol, 1));
    if (match->ports.last)
        require_field(batch, NFT_PAYLOAD_TRANSPORT_HEADER, DESTINATION_PORT_OFFSET, span_make(&ports[0], 2),
                      span_make(&ports[1], 2));
    if (match->icmp_types.last)
        require_field(batch, NFT_PAYLOAD_TRANSPORT_HEADER, 0, span_make(&types[0], 1), span_make(&types[1], 1));
    if (match->is_from_loopback || match->is_to_loopback)
        require_meta(batch, match->is_from_loopback ? NFT_META_IIF : NFT_META_OIF,
                     span_make(&(uint32_t){ CAPTURE_LOOPBACK_INDEX }, sizeof(uint32_t)));
    if (match->is_known)
        require_known(batch);
}

static void put_decision(struct netlink_batch *batch, uint32_t code)
{
    begin_expression(batch, "immediate");
    netlink_put_be32(batch, NFTA_IMMEDIATE_DREG, NFT_REG_VERDICT);
    netlink_nest(batch, NFTA_IMMEDIATE_DATA);
    netlink_nest(batch, NFTA_DATA_VERDICT);
    netlink_put_be32(batch, NFTA_VERDICT_CODE, code);
    netlink_end_nest(batch);
    netlink_end_nest(batch);
    end_expression(batch);
}

static void put_redirect(struct netlink_batch *batch)
{
    uint16_t port = htons(CAPTURE_PORT);

    begin_expression(batch, "immediate");
    netlink_put_be32(batch, NFTA_IMMEDIATE_DREG, NFT_REG_1);
    put_value(batch, NFTA_IMMEDIATE_DATA, span_make(&port, sizeof(port)));
    end_expression(batch);

    begin_expression(batch, "redir");
    netlink_put_be32(batch, NFTA_REDIR_REG_PROTO_MIN, NFT_REG_1);
    end_expression(batch);
}

void nftables_add_rule(struct netlink_batch *batch, enum nftables_chain chain, const struct nftables_match *match,
                       enum nftables_verdict verdict)
{
    begin_object(batch, NFT_MSG_NEWRULE);
    netlink_put_string(batch, NFTA_RULE_TABLE, TABLE);
    netlink_put_string(batch, NFTA_RULE_CHAIN, chains[chain].name);
    netlink_nest(batch, NFTA_RULE_EXPRESSIONS);
    put_match(batch, match);
    if (verdict == VERDICT_REDIRECT)
        put_redirect(batch);
    else
        put_decision(batch, verdict == VERDICT_ACCEPT ? NF_ACCEPT : NF_DROP);
    netlink_end_nest(batch);
}
