#include "net/capture.h"

#include "base/fd.h"
#include "net/nftables.h"

#include <linux/netfilter/nfnetlink_conntrack.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

/* A pod may have a default route of its own, which stays the first choice. */
#define ROUTE_METRIC 0x7fffffff

/* From the kernel's netfilter headers, which clash with the C library's. IPv4 and IPv6 use one number. */
#define SO_ORIGINAL_DESTINATION 80
#define UDP_HEADER_BYTES 8
/* A socket that demands this TTL hears no client. A socket filter would mute it too, but needs a privilege. */
#define UNUSUAL_HOPS 255

void capture_free(struct capture *capture)
{
    while (capture->count)
        fd_close(&capture->fds[--capture->count]);
}

/*
 * Redirects what a guest sends outwards to its loopback. In nft's words, the rules are:
 *
 *     table inet hushbox { chain output { type nat hook output priority -100
 *         ip daddr { 127.0.0.0/8, GUEST } accept
 *         ip6 daddr { ::1, GUEST } accept
 *         meta l4proto { tcp, udp } redirect to :CAPTURE_PORT } }
 */
static int install_redirection(int netfilter_fd)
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

static int raise_loopback(int route_fd)
{
    AUTO(netlink_batch_free) struct netlink_batch batch = { 0 };
    struct ifinfomsg link = { .ifi_index = CAPTURE_LOOPBACK_INDEX, .ifi_flags = IFF_UP, .ifi_change = IFF_UP };

    netlink_begin(&batch, RTM_NEWLINK, 0, span_make(&link, sizeof(link)));
    return netlink_exchange(route_fd, &batch, NULL);
}

static void route_outsider(struct netlink_batch *batch, const struct ifaddrmsg *own)
{
    struct rtmsg route = {
        .rtm_family = own->ifa_family,
        .rtm_dst_len = own->ifa_prefixlen,
        .rtm_table = RT_TABLE_LOCAL,
        .rtm_protocol = RTPROT_BOOT,
        .rtm_scope = RT_SCOPE_HOST,
        .rtm_type = RTN_LOCAL,
    };
    struct address outsider = address_constant(own->ifa_family == AF_INET ? CAPTURE_OUTSIDER_V4 : CAPTURE_OUTSIDER_V6);

    netlink_begin(batch, RTM_NEWROUTE, NLM_F_CREATE, span_make(&route, sizeof(route)));
    netlink_put(batch, RTA_DST, address_bytes(&outsider));
    netlink_put(batch, RTA_OIF, span_make(&own->ifa_index, sizeof(own->ifa_index)));
}

static int add_address(int route_fd, const char *text, bool with_default_route)
{
    AUTO(netlink_batch_free) struct netlink_batch batch = { 0 };
    struct address address = address_constant(text);
    bool v4 = address_is_v4(&address);
    struct span bytes = address_bytes(&address);
    struct ifaddrmsg entry = {
        .ifa_family = v4 ? AF_INET : AF_INET6,
        .ifa_prefixlen = v4 ? 32 : 128,
        .ifa_flags = IFA_F_NODAD,
        .ifa_index = CAPTURE_LOOPBACK_INDEX,
    };
    /* IPv6 turns any other type of route through `lo` into a rejection. */
    struct rtmsg route = {
        .rtm_family = entry.ifa_family,
        .rtm_table = RT_TABLE_MAIN,
        .rtm_protocol = RTPROT_BOOT,
        .rtm_scope = RT_SCOPE_LINK,
        .rtm_type = v4 ? RTN_UNICAST : RTN_LOCAL,
    };
    uint32_t device = CAPTURE_LOOPBACK_INDEX, metric = ROUTE_METRIC;

    netlink_begin(&batch, RTM_NEWADDR, NLM_F_CREATE, span_make(&entry, sizeof(entry)));
    netlink_put(&batch, IFA_LOCAL, bytes);
    route_outsider(&batch, &entry);
    if (with_default_route) {
        netlink_begin(&batch, RTM_NEWROUTE, NLM_F_CREATE, span_make(&route, sizeof(route)));
        netlink_put(&batch, RTA_OIF, span_make(&device, sizeof(device)));
        netlink_put(&batch, RTA_PREFSRC, bytes);
        netlink_put(&batch, RTA_PRIORITY, span_make(&metric, sizeof(metric)));
    }
    return netlink_exchange(route_fd, &batch, NULL);
}

static int add_socket(struct capture *capture, enum socket_role role, int fd)
{
    if (fd < 0)
        return -errno;
    if (capture->count == CAPTURE_MAX_SOCKETS) {
        close(fd);
        return -EMFILE;
    }
    capture->roles[capture->count] = (uint8_t)role;
    capture->fds[capture->count++] = fd;
    return 0;
}

static int listen_on(struct capture *capture, enum socket_role role, const char *address, uint16_t port)
{
    bool stream = role_is_stream(role);
    union socket_address at;
    socklen_t len = endpoint_to_socket(&(struct endpoint){ address_constant(address), port }, &at);
    AUTO_CLOSE int fd = socket(at.any.sa_family, (stream ? SOCK_STREAM : SOCK_DGRAM) | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, &at.any, len) < 0 || (stream && listen(fd, SOMAXCONN) < 0))
        return -errno;
    return add_socket(capture, role, fd_take(&fd));
}

static int listen_on_loopback(struct capture *capture, enum socket_role role, uint16_t port, bool with_v6)
{
    int r = listen_on(capture, role, "127.0.0.1", port);

    return r == 0 && with_v6 ? listen_on(capture, role, "::1", port) : r;
}

void capture_list_host_ports(const struct policy *policy, struct buf *out)
{
    FOR_EACH (const struct rule, rule, policy->rules, policy->rule_count) {
        if (rule->kind != RULE_HOST || rule->role == ROLE_DENY)
            continue;
        for (unsigned port = rule->ports[0].first; port <= rule->ports[0].last; port++)
            host_port_put(out, &(struct host_port){ rule->udp, (uint16_t)port });
    }
}

int capture_listen_for_host(struct capture *capture, struct span ports, struct error *error)
{
    for (struct host_port port; ports.len && host_port_get(&ports, &port) == 0;) {
        int r =
            listen_on_loopback(capture, port.is_udp ? SOCKET_HOST_UDP : SOCKET_HOST_TCP, port.number, capture->has_v6);

        /* If an earlier rule or the gateway has taken the port, host.hushbox.internal still reaches the host's. */
        if (r < 0 && r != -EADDRINUSE)
            return error_set(error, r, "listen on port %u of the guest", port.number);
    }
    return 0;
}

static int listen_for_datagrams(struct capture *capture, bool with_v6)
{
    int type = SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, r;

    if ((r = listen_on_loopback(capture, SOCKET_UDP, CAPTURE_PORT, with_v6)) < 0 ||
        (r = add_socket(capture, SOCKET_ICMP, socket(AF_INET, type, IPPROTO_ICMP))) < 0 || !with_v6)
        return r;
    return add_socket(capture, SOCKET_ICMP6, socket(AF_INET6, type, IPPROTO_ICMPV6));
}

int capture_add_addresses(bool with_default_routes, bool *has_v6, struct error *error)
{
    AUTO_CLOSE int route_fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    int r = route_fd < 0 ? -errno : raise_loopback(route_fd);

    if (r < 0)
        return error_set(error, r, "bring up the guest's loopback");
    if ((r = add_address(route_fd, CAPTURE_GUEST_V4, with_default_routes)) < 0)
        return error_set(error, r, "give the guest its address");
    /* On a kernel without IPv6, the guest has only IPv4. */
    *has_v6 = add_address(route_fd, CAPTURE_GUEST_V6, with_default_routes) == 0;
    return 0;
}

static int listen_for_connections_and_names(struct capture *capture)
{
    int r;

    if ((r = listen_on_loopback(capture, SOCKET_TCP, CAPTURE_PORT, capture->has_v6)) < 0 ||
        (r = listen_on_loopback(capture, SOCKET_DNS_TCP, CAPTURE_DNS_PORT, false)) < 0)
        return r;
    return listen_on_loopback(capture, SOCKET_DNS_UDP, CAPTURE_DNS_PORT, false);
}

int capture_set_up(struct capture *out, struct error *error)
{
    int r = add_socket(out, SOCKET_CONNTRACK, socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_NETFILTER));

    out->redirect_errno = -(r < 0 ? r : install_redirection(out->fds[0]));

    bool redirects = out->redirect_errno == 0;
    if ((r = capture_add_addresses(redirects, &out->has_v6, error)) < 0)
        return r;
    if ((r = listen_for_connections_and_names(out)) < 0 ||
        (redirects && (r = listen_for_datagrams(out, out->has_v6)) < 0))
        return error_set(error, r, "make the gateway's sockets in the guest");
    return 0;
}

int capture_set_up_unprivileged(struct capture *out, struct error *error)
{
    out->has_v6 = listen_on(out, SOCKET_UDP, "::1", 0) == 0;
    capture_free(out);

    int r = listen_for_connections_and_names(out);
    return r < 0 ? error_set(error, r, "make the gateway's sockets in the guest") : 0;
}

/* Taking what a guest sends to the sockets, and answering. */

static int find_socket(const struct capture *capture, enum socket_role role)
{
    for (size_t i = 0; i < capture->count; i++)
        if (capture->roles[i] == role)
            return capture->fds[i];
    return -1;
}

static bool own_endpoint(int fd, struct endpoint *out)
{
    union socket_address own;
    socklen_t len = sizeof(own);

    return getsockname(fd, &own.any, &len) == 0 && endpoint_from_socket(&own.any, out);
}

int capture_accept(const struct capture *capture, size_t index, struct tunnel_packet *out)
{
    AUTO_CLOSE int fd = accept4(capture->fds[index], NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    union socket_address original;
    socklen_t len = sizeof(original);

    *out = (struct tunnel_packet){ .role = capture->roles[index] };
    if (fd < 0 || !own_endpoint(fd, &out->dialled))
        return -errno;
    /* If conntrack does not know the original destination, `dialled` stays our loopback address, which is protected. */
    if (out->role == SOCKET_TCP && getsockopt(fd, address_is_v4(&out->dialled.address) ? IPPROTO_IP : IPPROTO_IPV6,
                                              SO_ORIGINAL_DESTINATION, &original, &len) == 0)
        endpoint_from_socket(&original.any, &out->dialled);
    return fd_take(&fd);
}

/* Asks conntrack where a datagram that came from `source` was going before it was redirected. */
static int find_original_destination(int netfilter_fd, const struct endpoint *source, struct endpoint *out)
{
    AUTO(netlink_batch_free) struct netlink_batch batch = { 0 };
    AUTO_BUF struct buf reply = { 0 };
    bool v4 = address_is_v4(&source->address);
    uint16_t from_port = htons(CAPTURE_PORT), to_port = htons(source->port);
    uint8_t protocol = IPPROTO_UDP;
    struct nfgenmsg header = { .nfgen_family = v4 ? AF_INET : AF_INET6 };
    /* Conntrack finds the flow by its reply tuple: the addresses and ports that an answer would have. */
    struct address loopback = address_constant(v4 ? "127.0.0.1" : "::1");

    netlink_begin(&batch, NFNL_SUBSYS_CTNETLINK << 8 | IPCTNL_MSG_CT_GET, 0, span_make(&header, sizeof(header)));
    netlink_nest(&batch, CTA_TUPLE_REPLY);
    netlink_nest(&batch, CTA_TUPLE_IP);
    netlink_put(&batch, v4 ? CTA_IP_V4_SRC : CTA_IP_V6_SRC, address_bytes(&loopback));
    netlink_put(&batch, v4 ? CTA_IP_V4_DST : CTA_IP_V6_DST, address_bytes(&source->address));
    netlink_end_nest(&batch);
    netlink_nest(&batch, CTA_TUPLE_PROTO);
    netlink_put(&batch, CTA_PROTO_NUM, span_make(&protocol, 1));
    netlink_put(&batch, CTA_PROTO_SRC_PORT, span_make(&from_port, sizeof(from_port)));
    netlink_put(&batch, CTA_PROTO_DST_PORT, span_make(&to_port, sizeof(to_port)));
    netlink_end_nest(&batch);
    netlink_end_nest(&batch);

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
int capture_receive(const struct capture *capture, size_t index, char *buffer, struct tunnel_packet *out)
{
    union socket_address from;
    socklen_t len = sizeof(from);
    ssize_t n = recvfrom(capture->fds[index], buffer, TUNNEL_PACKET_BUFFER_BYTES, 0, &from.any, &len);

    *out = (struct tunnel_packet){ .role = capture->roles[index], .id = (uint32_t)index };
    if (n < 0 || !endpoint_from_socket(&from.any, &out->source))
        return -EAGAIN;
    out->payload = span_make(buffer, (size_t)n);
    /* Conntrack is asked about every datagram: once it forgets a flow, the same source may be sending elsewhere. */
    if (out->role == SOCKET_UDP)
        return find_original_destination(find_socket(capture, SOCKET_CONNTRACK), &out->source, &out->dialled) < 0
                   ? -ENOENT
                   : 0;
    return own_endpoint(capture->fds[index], &out->dialled) ? 0 : -ENOENT;
}

static uint16_t internet_checksum(struct span bytes)
{
    uint32_t sum = 0;

    for (struct reader reader = reader_of(bytes); reader.rest.len;)
        sum += wire_get_u16(&reader);
    while (sum >> 16)
        sum = (sum & 0xffff) + (sum >> 16);
    return (uint16_t)~sum;
}

/* Sends ICMP "port unreachable", quoting the headers of the datagram as the guest's socket knows it. */
static void send_unreachable(const struct capture *capture, const struct endpoint *source,
                             const struct endpoint *dialled)
{
    static const uint8_t v4[] = { 0x45, 0, 0, 20 + UDP_HEADER_BYTES, 0, 0, 0, 0, 64, IPPROTO_UDP, 0, 0 };
    static const uint8_t v6[] = { 0x60, 0, 0, 0, 0, UDP_HEADER_BYTES, IPPROTO_UDP, 64 };
    bool is_v4 = address_is_v4(&source->address);
    AUTO_BUF struct buf quoted = { 0 };
    AUTO_BUF struct buf packet = { 0 };
    union socket_address to;

    buf_add(&quoted, is_v4 ? span_make(v4, sizeof(v4)) : span_make(v6, sizeof(v6)));
    buf_add(&quoted, address_bytes(&source->address));
    buf_add(&quoted, address_bytes(&dialled->address));
    wire_put_u16(&quoted, source->port);
    wire_put_u16(&quoted, dialled->port);
    wire_put_u32(&quoted, UDP_HEADER_BYTES << 16);

    uint16_t kind =
        is_v4 ? ICMP_DEST_UNREACH << 8 | ICMP_PORT_UNREACH : ICMP6_DST_UNREACH << 8 | ICMP6_DST_UNREACH_NOPORT;
    wire_put_u16(&quoted, kind); /* only for the checksum, which for IPv6 the kernel computes itself */
    wire_put_u16(&packet, kind);
    wire_put_u16(&packet, internet_checksum(buf_span(&quoted)));
    wire_put_u32(&packet, 0);
    buf_add(&packet, span_head(buf_span(&quoted), buf_len(&quoted) - sizeof(kind)));

    socklen_t len = endpoint_to_socket(&(struct endpoint){ source->address, 0 }, &to);
    sendto(find_socket(capture, is_v4 ? SOCKET_ICMP : SOCKET_ICMP6), buf_string(&packet), buf_len(&packet), 0, &to.any,
           len);
}

void capture_answer(const struct capture *capture, const struct tunnel_packet *packet)
{
    union socket_address to;
    socklen_t len = endpoint_to_socket(&packet->source, &to);

    if (capture_is_tunnelled(capture))
        tunnel_packet_send(capture->fds[0], packet, -1);
    else if (packet->id >= capture->count || !role_is_datagram(packet->role))
        return;
    else if (packet->is_refusal)
        send_unreachable(capture, &packet->source, &packet->dialled);
    else
        sendto(capture->fds[packet->id], packet->payload.data, packet->payload.len, 0, &to.any, len);
}

int capture_mute(int fd, bool is_muted)
{
    int least_hops = is_muted ? UNUSUAL_HOPS : 0;

    /* An IPv4 socket refuses the IPv6 option, and does not need it. */
    setsockopt(fd, IPPROTO_IPV6, IPV6_MINHOPCOUNT, &least_hops, sizeof(least_hops));
    return setsockopt(fd, IPPROTO_IP, IP_MINTTL, &least_hops, sizeof(least_hops)) < 0 ? -errno : 0;
}
