#include "net/traffic.h"

#include "base/fd.h"
#include "net/nftables.h"

#include <linux/netfilter/nfnetlink_conntrack.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

/* From the kernel's netfilter headers, which clash with the C library's. IPv4 and IPv6 use one number. */
#define SO_ORIGINAL_DESTINATION 80
#define UDP_HEADER_BYTES 8
/* No client sends with this many hops to live. A socket filter would do the same, but takes a privilege. */
#define UNUSUAL_HOPS 255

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

int traffic_accept(const struct capture *capture, size_t index, struct tunnel_packet *out)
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
int traffic_receive(const struct capture *capture, size_t index, char *buffer, struct tunnel_packet *out)
{
    union socket_address from;
    socklen_t len = sizeof(from);
    ssize_t n = recvfrom(capture->fds[index], buffer, TUNNEL_PACKET_BUFFER_BYTES, 0, &from.any, &len);

    *out = (struct tunnel_packet){ .role = capture->roles[index], .id = (uint32_t)index };
    if (n < 0 || !endpoint_from_socket(&from.any, &out->source))
        return -EAGAIN;
    out->payload = span_make(buffer, (size_t)n);
    /* Asked for each datagram: once conntrack forgets a flow, the same source may be going elsewhere. */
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

/* "Port unreachable", quoting the headers of the datagram as the guest's socket knows it. */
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
    wire_put_u16(&quoted, kind); /* only for the sum, which the kernel makes itself for IPv6 */
    wire_put_u16(&packet, kind);
    wire_put_u16(&packet, internet_checksum(buf_span(&quoted)));
    wire_put_u32(&packet, 0);
    buf_add(&packet, span_head(buf_span(&quoted), buf_len(&quoted) - sizeof(kind)));

    socklen_t len = endpoint_to_socket(&(struct endpoint){ source->address, 0 }, &to);
    sendto(find_socket(capture, is_v4 ? SOCKET_ICMP : SOCKET_ICMP6), buf_string(&packet), buf_len(&packet), 0, &to.any,
           len);
}

void traffic_answer(const struct capture *capture, const struct tunnel_packet *packet)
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

int traffic_mute(int fd, bool is_muted)
{
    int least_hops = is_muted ? UNUSUAL_HOPS : 0;

    /* An IPv4 socket refuses the IPv6 option, and does not need it. */
    setsockopt(fd, IPPROTO_IPV6, IPV6_MINHOPCOUNT, &least_hops, sizeof(least_hops));
    return setsockopt(fd, IPPROTO_IP, IP_MINTTL, &least_hops, sizeof(least_hops)) < 0 ? -errno : 0;
}
