#include "gateway/udp.h"

#include "base/fd.h"
#include "gateway/report.h"
#include "net/capture.h"

#define DATAGRAM_MAX_BYTES 65536
#define DATAGRAMS_PER_TURN 64
#define QUIC_OPENING_MIN_BYTES 1200

struct udp_flow {
    TAILQ_ENTRY(udp_flow) entry;
    struct gateway *gateway;
    struct tunnel_packet origin; /* without a payload */
    struct destination destination;
    int server_fd;
    struct event *readable;
    bool is_quic;
};

static TAILQ_HEAD(udp_flows, udp_flow) flows = TAILQ_HEAD_INITIALIZER(flows); /* the most recently used first */
static size_t flow_count;

static void answer(const struct gateway *gateway, struct tunnel_packet origin, struct span payload, bool is_refusal)
{
    origin.payload = payload;
    origin.is_refusal = is_refusal;
    capture_answer(&gateway->capture, &origin);
}

static void flow_free(struct udp_flow *flow)
{
    TAILQ_REMOVE(&flows, flow, entry);
    flow_count--;
    event_drop(&flow->readable);
    fd_close(&flow->server_fd);
    free(flow);
}

static void flow_touch(struct udp_flow *flow)
{
    TAILQ_REMOVE(&flows, flow, entry);
    TAILQ_INSERT_HEAD(&flows, flow, entry);
    event_add_ms(flow->readable, LIMIT_UDP_IDLE_MS);
}

static void on_server(evutil_socket_t fd, short what, void *context)
{
    static char datagram[DATAGRAM_MAX_BYTES];
    struct udp_flow *flow = context;
    ssize_t n = 0;

    for (int i = 0; (what & EV_READ) && i < DATAGRAMS_PER_TURN && n >= 0; i++)
        if ((n = recv(fd, datagram, DATAGRAM_MAX_BYTES, 0)) >= 0)
            answer(flow->gateway, flow->origin, span_make(datagram, (size_t)n), false);
    bool has_failed = n < 0 && !errno_is_transient(errno);
    if (has_failed)
        answer(flow->gateway, flow->origin, SPAN(""), true);
    if (has_failed || !(what & EV_READ))
        flow_free(flow);
    else
        flow_touch(flow);
}

/* The packet that opens a connection: a long header, a version that is in use, and padding to 1,200 bytes. */
static bool is_quic_opening(struct span payload)
{
    struct reader reader = reader_of(payload);
    bool has_long_header = wire_get_u8(&reader) & 0x80;
    uint32_t version = wire_get_u32(&reader);

    /* The versions of RFC 9000, RFC 9369, the drafts, Meta's QUIC, and Google's "Q0" and "T0". */
    return has_long_header && payload.len >= QUIC_OPENING_MIN_BYTES &&
           (version == 1 || version == 0x6b3343cf || version >> 8 == 0xff0000 || version >> 8 == 0xfaceb0 ||
            version >> 16 == 0x5130 || version >> 16 == 0x5430);
}

/* HTTP/3 would bypass the reading of HTTPS, so QUIC is refused there, and the client falls back to TCP. */
static bool refuses_quic(struct udp_flow *flow, struct span payload)
{
    struct query query = destination_query(&flow->destination);
    struct record record = { .event = "udp", .query = &query };
    AUTO_BUF struct buf reason = { 0 };

    if (!is_quic_opening(payload))
        return false;
    flow->is_quic = true;
    record.decision = gateway_decide(flow->gateway, &query);
    if (!record.decision.is_read)
        return false;
    buf_add_string(&reason, "it is QUIC, whose requests cannot be read; to relay it unread, add ");
    policy_describe_passthrough(&query, &reason);
    record.reason = buf_string(&reason);
    report_decision(flow->gateway, &record);
    return true;
}

static bool endpoint_equal(const struct endpoint *a, const struct endpoint *b)
{
    return a->port == b->port && address_equal(&a->address, &b->address);
}

static struct udp_flow *open_flow(struct gateway *gateway, const struct tunnel_packet *wanted)
{
    struct destination destination = destination_of_host(wanted->dialled.port, true);
    union socket_address to;

    if (wanted->role != SOCKET_HOST_UDP)
        destination_resolve(gateway, &wanted->dialled, true, &destination);
    struct query query = destination_query(&destination);
    struct record record = { "udp", &query, gateway_decide(gateway, &query) };
    if (query.port == 0)
        record.reason = REASON_PORT_0;
    else if (decision_allows(record.decision) && destination.is_synthetic)
        record.reason = "the name is known only to the company proxy, which carries no UDP";
    if (!report_decision(gateway, &record))
        return NULL;
    /* Nothing tells when the guest closes a socket, so the flow that has been quiet the longest makes room. */
    if (flow_count == LIMIT_UDP_FLOWS)
        flow_free(TAILQ_LAST(&flows, udp_flows));

    socklen_t len = endpoint_to_socket(&destination.at, &to);
    AUTO_CLOSE int fd = socket(to.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    AUTO_FREE struct udp_flow *flow = malloc(sizeof(*flow));
    if (!flow || fd < 0 || connect(fd, &to.any, len) < 0) {
        report_failure(gateway, &query, "cannot be reached: %s", strerror(errno));
        return NULL;
    }
    *flow = (struct udp_flow){ .gateway = gateway, .origin = *wanted, .destination = destination };
    flow->origin.payload = SPAN("");
    if (!(flow->readable = event_new(gateway->base, fd, EV_READ | EV_PERSIST, on_server, flow)))
        return NULL;
    flow->server_fd = fd_take(&fd);
    TAILQ_INSERT_HEAD(&flows, flow, entry);
    flow_count++;
    return TAKE(flow);
}

void udp_take(struct gateway *gateway, const struct tunnel_packet *tunnel_packet)
{
    struct udp_flow *flow = TAILQ_FIRST(&flows);

    while (flow && !(endpoint_equal(&flow->origin.source, &tunnel_packet->source) &&
                     endpoint_equal(&flow->origin.dialled, &tunnel_packet->dialled)))
        flow = TAILQ_NEXT(flow, entry);
    if (flow || (flow = open_flow(gateway, tunnel_packet)))
        flow_touch(flow);
    if (!flow || refuses_quic(flow, tunnel_packet->payload) ||
        (send(flow->server_fd, tunnel_packet->payload.data, tunnel_packet->payload.len, 0) < 0 &&
         errno == ECONNREFUSED))
        answer(gateway, *tunnel_packet, SPAN(""), true);
}

void udp_review(struct gateway *gateway)
{
    for (struct udp_flow *flow = TAILQ_FIRST(&flows), *next; flow; flow = next) {
        struct decision decision = destination_decide(gateway, &flow->destination);

        next = TAILQ_NEXT(flow, entry);
        if (!decision_allows(decision) || (flow->is_quic && decision.is_read))
            flow_free(flow);
    }
}
