#include "gateway/udp.h"

#include "base/fd.h"
#include "gateway/report.h"

#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#define DATAGRAM_MAX_BYTES 65536
#define DATAGRAMS_PER_TURN 64
#define UDP_HEADER_BYTES 8

struct udp_flow {
    TAILQ_ENTRY(udp_flow) entry;
    struct udp *udp;
    struct endpoint source, dialled;
    struct destination destination;
    int listener_fd, server_fd;
    struct event *readable;
};

struct udp {
    struct gateway *gateway;
    int conntrack_fd, icmp_fd, icmp6_fd;
    TAILQ_HEAD(udp_flows, udp_flow) flows; /* the most recently used first */
    size_t flow_count;
    char datagram[DATAGRAM_MAX_BYTES];
};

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
static void refuse(const struct udp *udp, const struct endpoint *source, const struct endpoint *dialled)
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
    sendto(is_v4 ? udp->icmp_fd : udp->icmp6_fd, buf_string(&packet), buf_len(&packet), 0, &to.any, len);
}

static void flow_free(struct udp_flow *flow)
{
    TAILQ_REMOVE(&flow->udp->flows, flow, entry);
    flow->udp->flow_count--;
    event_drop(&flow->readable);
    fd_close(&flow->server_fd);
    free(flow);
}

static void flow_touch(struct udp_flow *flow)
{
    TAILQ_REMOVE(&flow->udp->flows, flow, entry);
    TAILQ_INSERT_HEAD(&flow->udp->flows, flow, entry);
    event_add_ms(flow->readable, LIMIT_UDP_IDLE_MS);
}

static void on_server(evutil_socket_t fd, short what, void *context)
{
    struct udp_flow *flow = context;
    union socket_address to;
    socklen_t len = endpoint_to_socket(&flow->source, &to);
    ssize_t n = 0;

    for (int i = 0; (what & EV_READ) && i < DATAGRAMS_PER_TURN && n >= 0; i++)
        if ((n = recv(fd, flow->udp->datagram, DATAGRAM_MAX_BYTES, 0)) >= 0)
            sendto(flow->listener_fd, flow->udp->datagram, (size_t)n, 0, &to.any, len);
    bool has_failed = n < 0 && !errno_is_transient(errno);
    if (has_failed)
        refuse(flow->udp, &flow->source, &flow->dialled);
    if (has_failed || !(what & EV_READ))
        flow_free(flow);
    else
        flow_touch(flow);
}

static bool endpoint_equal(const struct endpoint *a, const struct endpoint *b)
{
    return a->port == b->port && address_equal(&a->address, &b->address);
}

static struct udp_flow *open_flow(struct udp *udp, const struct udp_flow *wanted, bool to_host)
{
    struct gateway *gateway = udp->gateway;
    struct destination destination = destination_of_host(wanted->dialled.port, true);
    struct record record = { .event = "udp" };
    union socket_address to;

    if (!to_host)
        destination_resolve(gateway, &wanted->dialled, true, &destination);
    struct query query = destination_query(&destination);
    record.query = &query;
    record.decision = gateway_decide(gateway, &query);
    if (decision_allows(record.decision) && destination.is_synthetic)
        record.reason = "the name is known only to the company proxy, which carries no UDP";
    if (!report_decision(gateway, &record))
        return NULL;
    /* Nothing tells when the guest closes a socket, so the flow that has been quiet the longest makes room. */
    if (udp->flow_count == LIMIT_UDP_FLOWS)
        flow_free(TAILQ_LAST(&udp->flows, udp_flows));

    socklen_t len = endpoint_to_socket(&destination.at, &to);
    AUTO_CLOSE int fd = socket(to.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    AUTO_FREE struct udp_flow *flow = malloc(sizeof(*flow));
    if (!flow || fd < 0 || connect(fd, &to.any, len) < 0) {
        report_failure(gateway, &query, "cannot be reached: %s", strerror(errno));
        return NULL;
    }
    *flow = *wanted;
    flow->destination = destination;
    if (!(flow->readable = event_new(gateway->base, fd, EV_READ | EV_PERSIST, on_server, flow)))
        return NULL;
    flow->server_fd = fd_take(&fd);
    TAILQ_INSERT_HEAD(&udp->flows, flow, entry);
    udp->flow_count++;
    return TAKE(flow);
}

static bool relay_datagram(struct udp *udp, int fd, bool to_host)
{
    struct udp_flow wanted = { .udp = udp, .listener_fd = fd };
    union socket_address from, own;
    socklen_t from_len = sizeof(from), own_len = sizeof(own);
    ssize_t n = recvfrom(fd, udp->datagram, DATAGRAM_MAX_BYTES, 0, &from.any, &from_len);

    if (n < 0 || !endpoint_from_socket(&from.any, &wanted.source))
        return false;
    /* Asked for each datagram: once conntrack forgets a flow, the same source may be going elsewhere. */
    if (to_host ? getsockname(fd, &own.any, &own_len) < 0 || !endpoint_from_socket(&own.any, &wanted.dialled)
                : capture_original_destination(udp->conntrack_fd, &wanted.source, &wanted.dialled) < 0) {
        report_limit(udp->gateway, "blocked a datagram, as conntrack does not say where it was going; load the module "
                                   "nf_conntrack_netlink");
        return true;
    }
    struct udp_flow *flow = TAILQ_FIRST(&udp->flows);
    while (flow && !(endpoint_equal(&flow->source, &wanted.source) && endpoint_equal(&flow->dialled, &wanted.dialled)))
        flow = TAILQ_NEXT(flow, entry);
    if (flow || (flow = open_flow(udp, &wanted, to_host)))
        flow_touch(flow);
    if (!flow || (send(flow->server_fd, udp->datagram, (size_t)n, 0) < 0 && errno == ECONNREFUSED))
        refuse(udp, &wanted.source, &wanted.dialled);
    return true;
}

static void on_captured(evutil_socket_t fd, short what, void *udp)
{
    (void)what;
    for (int i = 0; i < DATAGRAMS_PER_TURN && relay_datagram(udp, fd, false); i++)
        continue;
}

static void on_host_port(evutil_socket_t fd, short what, void *udp)
{
    (void)what;
    for (int i = 0; i < DATAGRAMS_PER_TURN && relay_datagram(udp, fd, true); i++)
        continue;
}

static int find_socket(const struct capture *capture, enum socket_role role)
{
    for (size_t i = 0; i < capture->count; i++)
        if (capture->roles[i] == role)
            return capture->fds[i];
    return -1;
}

int udp_start(struct gateway *gateway, const struct capture *capture)
{
    static struct udp udp;

    udp.gateway = gateway;
    gateway->udp = &udp;
    TAILQ_INIT(&udp.flows);
    udp.conntrack_fd = find_socket(capture, SOCKET_CONNTRACK);
    udp.icmp_fd = find_socket(capture, SOCKET_ICMP);
    udp.icmp6_fd = find_socket(capture, SOCKET_ICMP6);

    int r = gateway_watch_sockets(gateway, capture, SOCKET_UDP, on_captured, &udp);
    return r < 0 ? r : gateway_watch_sockets(gateway, capture, SOCKET_HOST_UDP, on_host_port, &udp);
}

void udp_review(struct gateway *gateway)
{
    for (struct udp_flow *flow = gateway->udp ? TAILQ_FIRST(&gateway->udp->flows) : NULL, *next; flow; flow = next) {
        struct query query = destination_query(&flow->destination);

        next = TAILQ_NEXT(flow, entry);
        if (!decision_allows(gateway_decide(gateway, &query)))
            flow_free(flow);
    }
}
