/*
 * Unlike a jail's, a pod's network namespace has a way out. In nft's words, the lock is:
 *
 *     chain output { type nat hook output priority -100
 *         daddr OWN accept; daddr EXCEPT tcp redirect; daddr BLOCK tcp dport PORTS accept; { tcp, udp } redirect }
 *     chain out { type filter hook postrouting; policy drop
 *         oif lo accept; daddr EXCEPT drop; daddr BLOCK tcp dport PORTS accept }
 *     chain in { type filter hook input; policy drop
 *         iif lo accept }
 *
 * `out` goes by the interface, since any socket may bind to one and so send to 127.0.0.1 through it. Only after routing
 * does a redirected packet show its new interface.
 */
#include "backend/kubernetes/guest/network_lock.h"

#include "backend/kubernetes/protocol.h"
#include "base/fd.h"
#include "net/capture.h"
#include "net/nftables.h"

#include <ifaddrs.h>
#include <netinet/icmp6.h>

static void keep_as_it_is(struct netlink_batch *batch, const struct network *to)
{
    nftables_add_rule(batch, CHAIN_REDIRECT, &(struct nftables_match){ to }, VERDICT_ACCEPT);
}

static int add_own(struct netlink_batch *batch)
{
    struct ifaddrs *all;
    struct endpoint at;
    struct network own;

    for (struct span rest = SPAN(CAPTURE_OWN_NETWORKS); rest.len && network_parse(span_next(&rest, ' '), &own);)
        keep_as_it_is(batch, &own);
    if (getifaddrs(&all) < 0)
        return -errno;
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
        if (entry->ifa_addr && endpoint_from_socket(entry->ifa_addr, &at))
            keep_as_it_is(batch, &(struct network){ at.address, 128 });
    freeifaddrs(all);
    nftables_add_rule(batch, CHAIN_OUT, &(struct nftables_match){ .is_to_loopback = true }, VERDICT_ACCEPT);
    nftables_add_rule(batch, CHAIN_IN, &(struct nftables_match){ .is_from_loopback = true }, VERDICT_ACCEPT);
    return 0;
}

static int add_word(struct netlink_batch *batch, struct span word)
{
    struct network network;
    uint64_t first, last;

    if (span_eat(&word, POD_LOCK_EXCEPT) && network_parse(word, &network)) {
        nftables_add_rule(batch, CHAIN_REDIRECT, &(struct nftables_match){ &network, IPPROTO_TCP }, VERDICT_REDIRECT);
        nftables_add_rule(batch, CHAIN_OUT, &(struct nftables_match){ &network }, VERDICT_DROP);
        return 0;
    }
    if (!network_parse(span_next(&word, ','), &network) || !span_to_number(span_next(&word, '-'), UINT16_MAX, &first) ||
        !span_to_number(word, UINT16_MAX, &last) || last == 0)
        return -EINVAL;

    const struct nftables_match direct = { &network, IPPROTO_TCP, { (uint16_t)first, (uint16_t)last } };
    nftables_add_rule(batch, CHAIN_REDIRECT, &direct, VERDICT_ACCEPT);
    nftables_add_rule(batch, CHAIN_OUT, &direct, VERDICT_ACCEPT);
    return 0;
}

static int add_direct(struct netlink_batch *batch, char *const *words)
{
    const struct nftables_match neighbours = { .protocol = IPPROTO_ICMPV6,
                                               .icmp_types = { ND_NEIGHBOR_SOLICIT, ND_NEIGHBOR_ADVERT } };
    int r = 0;

    nftables_add_rule(batch, CHAIN_IN, &(struct nftables_match){ .is_known = true }, VERDICT_ACCEPT);
    nftables_add_rule(batch, CHAIN_IN, &neighbours, VERDICT_ACCEPT);
    nftables_add_rule(batch, CHAIN_OUT, &neighbours, VERDICT_ACCEPT);
    for (; *words && r == 0; words++)
        r = add_word(batch, span_of(*words));
    return r;
}

int pod_lock_network(char *const *direct, struct error *error)
{
    AUTO(netlink_batch_free) struct netlink_batch batch = { 0 };
    AUTO_CLOSE int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_NETFILTER);
    int r = fd < 0 ? -errno : 0;
    bool has_v6;

    nftables_begin(&batch);
    for (enum nftables_chain chain = CHAIN_REDIRECT; chain <= CHAIN_IN; chain++)
        nftables_add_chain(&batch, chain);
    if (r < 0 || (r = add_own(&batch)) < 0 || (direct[0] && (r = add_direct(&batch, direct)) < 0))
        return error_set(error, r, "make the rules");
    nftables_add_rule(&batch, CHAIN_REDIRECT, &(struct nftables_match){ .protocol = IPPROTO_TCP }, VERDICT_REDIRECT);
    nftables_add_rule(&batch, CHAIN_REDIRECT, &(struct nftables_match){ .protocol = IPPROTO_UDP }, VERDICT_REDIRECT);
    /* The batch must go in one piece. */
    if (direct[0])
        setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &(int){ (int)(buf_len(&batch.bytes) + 64 * KIB) }, sizeof(int));
    if ((r = nftables_commit(&batch, fd)) < 0)
        return error_set(error, r, "use nftables");
    return capture_add_addresses(true, &has_v6, error);
}
