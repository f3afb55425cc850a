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
 * `out` goes by the interface, since any socket may bind to an interface and send to 127.0.0.1 through that. Only after
 * routing does a redirected packet show its new interface.
 */
#include "backend/kubernetes/guest/network.h"

#include "backend/kubernetes/protocol.h"
#include "base/clock.h"
#include "base/fd.h"
#include "net/capture.h"
#include "net/nftables.h"

#include <ifaddrs.h>
#include <netinet/icmp6.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>

#define PROBE_PORT 4004
#define KUBELET_PORT 10250
#define DNS_PORT 53
#define PATIENCE_MS 1500 /* time for a second SYN */
#define TARGETS_MAX 16

static void skip_redirect(struct netlink_batch *batch, const struct network *to)
{
    nftables_add_rule(batch, CHAIN_REDIRECT, &(struct nftables_match){ to }, VERDICT_ACCEPT);
}

static int add_own(struct netlink_batch *batch)
{
    struct ifaddrs *all;
    struct endpoint at;
    struct network own;

    for (struct span rest = SPAN(CAPTURE_OWN_NETWORKS); rest.len && network_parse(span_next(&rest, ' '), &own);)
        skip_redirect(batch, &own);
    if (getifaddrs(&all) < 0)
        return -errno;
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
        if (entry->ifa_addr && endpoint_from_socket(entry->ifa_addr, &at))
            skip_redirect(batch, &(struct network){ at.address, 128 });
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

int pod_network_lock(char *const *direct, struct error *error)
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
    /* The kernel takes the batch in one piece, so the send buffer must hold all of it. */
    if (direct[0])
        setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &(int){ (int)(buf_len(&batch.bytes) + 64 * KIB) }, sizeof(int));
    if ((r = nftables_commit(&batch, fd)) < 0)
        return error_set(error, r, "use nftables");
    return capture_add_addresses(true, &has_v6, error);
}

struct probe_targets {
    struct pollfd polls[TARGETS_MAX];
    const char *names[TARGETS_MAX];
    size_t count;
    int failure;
};

static int listen_on(const char *address)
{
    struct endpoint endpoint = { .port = PROBE_PORT };
    union socket_address at;

    address_parse(span_of(address), &endpoint.address);

    socklen_t len = endpoint_to_socket(&endpoint, &at);
    AUTO_CLOSE int fd = socket(at.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, &at.any, len) < 0 || listen(fd, SOMAXCONN) < 0)
        return -errno;
    return fd_take(&fd);
}

int pod_network_listen(void)
{
    int fd = listen_on("::");

    return fd < 0 ? listen_on("0.0.0.0") : fd;
}

static void targets_close(struct probe_targets *targets)
{
    while (targets->count)
        fd_close(&targets->polls[--targets->count].fd);
}

static void dial(struct probe_targets *targets, const char *name, struct span address, uint16_t port)
{
    struct endpoint endpoint = { .port = port };
    union socket_address at;

    if (!address_parse(address, &endpoint.address) || targets->count == TARGETS_MAX) {
        targets->failure = -EINVAL;
        return;
    }

    socklen_t len = endpoint_to_socket(&endpoint, &at);
    AUTO_CLOSE int fd = socket(at.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0) {
        targets->failure = -errno;
    } else if (connect(fd, &at.any, len) == 0 || errno == EINPROGRESS) {
        targets->names[targets->count] = name;
        targets->polls[targets->count++] = (struct pollfd){ fd_take(&fd), POLLOUT, 0 };
    }
}

/* The name of a target that answers, or NULL. */
static const char *await_answer(struct probe_targets *targets)
{
    uint64_t deadline_ms = clock_now_ms() + PATIENCE_MS;

    for (size_t waiting = targets->count; waiting && !clock_is_due(deadline_ms);) {
        poll(targets->polls, targets->count, PATIENCE_MS);
        for (size_t i = 0; i < targets->count; i++) {
            if (targets->polls[i].revents == POLLOUT)
                return targets->names[i];
            if (targets->polls[i].revents) {
                fd_close(&targets->polls[i].fd);
                waiting--;
            }
        }
    }
    return NULL;
}

/* A network plug-in may let every pod reach the API server and the cluster's DNS, whatever the policy. */
static void dial_services(struct probe_targets *targets)
{
    AUTO_BUF struct buf text = { 0 };
    uint64_t port;

    if (span_to_number(span_of(getenv("KUBERNETES_SERVICE_PORT")), UINT16_MAX, &port))
        dial(targets, "the API server", span_of(getenv("KUBERNETES_SERVICE_HOST")), (uint16_t)port);

    int r = file_read(AT_FDCWD, "/etc/resolv.conf", &text, 64 * KIB);
    if (r < 0)
        targets->failure = r;
    FOR_EACH_PART (line, buf_span(&text), '\n')
        if (span_eat(&line, "nameserver ") && !span_is(line, "127.0.0.1"))
            dial(targets, "the cluster's DNS", span_trim(line), DNS_PORT);
}

int pod_network_dial(char *const *words, struct error *error)
{
    AUTO(targets_close) struct probe_targets targets = { 0 };
    bool is_node = false;

    /* The other pod dials this one, and must not mistake a listener that has gone for an enforced policy. */
    dial(&targets, "", SPAN("127.0.0.1"), PROBE_PORT);
    if (!await_answer(&targets))
        return error_set(error, -ECONNREFUSED, "probe the network");
    targets_close(&targets);
    for (; *words; words++) {
        if (strcmp(*words, POD_DIAL_NODE) != 0)
            dial(&targets, is_node ? "its node" : POD_REACHED, span_of(*words), is_node ? KUBELET_PORT : PROBE_PORT);
        else
            is_node = true;
    }
    if (is_node)
        dial_services(&targets);

    const char *name = await_answer(&targets);
    int r = targets.failure ? targets.failure : fd_write_all(STDOUT_FILENO, span_of(name ? name : POD_BLOCKED));
    return r < 0 ? error_set(error, r, "probe the network") : 0;
}
