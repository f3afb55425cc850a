#include "gateway/flow.h"

#include "base/fd.h"
#include "gateway/dns/lookup.h"
#include "gateway/http/http1.h"
#include "gateway/http/session.h"
#include "gateway/misfit.h"
#include "gateway/protocol.h"
#include "gateway/report.h"

#include <poll.h>

/* A client that is silent for this long, off the web ports, is taken to wait for the server's greeting. */
#define GREETING_WAIT_MS 20

struct flow {
    struct connection *connection;
    struct event *guest_event, *server_event, *timer;
    struct dial *dial;
    const struct protocol *protocol; /* NULL until it is known */
    struct hello hello;
    bool may_dial_ahead;

    /* These fields are for a request to the explicit proxy. */
    struct authority target;
    struct lookup lookup;
    size_t connect_len; /* of a CONNECT, which the flow consumes; any other request is left for the session */
};

static char peeked[LIMIT_HELLO_BYTES];

/* Without memory, abandons the connection and returns NULL. */
static struct flow *flow_new(struct connection *connection)
{
    struct flow *flow = calloc(1, sizeof(*flow));

    if (flow)
        flow->connection = connection;
    else
        connection_abandon(connection);
    return flow;
}

static struct connection *flow_end(struct flow *flow)
{
    struct connection *connection = flow->connection;

    event_drop(&flow->guest_event);
    event_drop(&flow->server_event);
    event_drop(&flow->timer);
    dial_cancel(flow->dial);
    free(flow);
    return connection;
}

/* Records the connection's decision. Returns false, with the flow freed, if the connection may not go on. */
static bool admit(struct flow *flow, const char *reason)
{
    struct connection *connection = flow->connection;
    struct query query = destination_query(&connection->destination);
    struct record record = { "connect", &query, connection->decision, reason, NULL };

    if (report_decision(connection->gateway, &record))
        return true;
    connection_close(flow_end(flow), true);
    return false;
}

static void hand_over(struct flow *flow)
{
    struct hello hello = flow->hello;
    const struct protocol *protocol = flow->protocol;
    struct connection *connection = flow_end(flow);

    connection_watch_server(connection);
    if (connection->is_cut)
        connection_close(connection, true);
    else if (protocol->start)
        protocol->start(connection, &hello);
    else
        session_start(connection, NULL, NULL, protocol->engine);
}

static void on_server_greets(evutil_socket_t fd, short what, void *context);

static void on_dialled(void *context, bool connected)
{
    struct flow *flow = context;
    struct connection *connection = flow->connection;

    flow->dial = NULL;
    if (!connected) {
        connection_close(flow_end(flow), true);
    } else if (flow->protocol) {
        hand_over(flow);
    } else {
        flow->server_event =
            event_new(connection->gateway->base, connection->server_fd, EV_READ, on_server_greets, flow);
        if (!flow->server_event || event_add(flow->server_event, NULL) < 0)
            connection_abandon(flow_end(flow));
    }
}

static void start_dial(struct flow *flow, enum dial_purpose purpose)
{
    flow->dial = dial_start(flow->connection, purpose, on_dialled, flow);
    if (!flow->dial)
        connection_abandon(flow_end(flow));
}

static void route(struct flow *flow, const struct protocol *protocol)
{
    struct connection *connection = flow->connection;
    struct name dialled_as = connection->destination.name;
    enum dial_purpose purpose = protocol->dial_purpose;

    flow->protocol = protocol;
    event_drop(&flow->guest_event);
    event_drop(&flow->server_event);
    event_drop(&flow->timer);
    misfit_report(connection, protocol == &other_protocol);
    if (protocol->judge && !admit(flow, protocol->judge(connection, &flow->hello)))
        return;
    /* A socket that was dialled ahead is kept, unless the name has changed or a company proxy is to be used. */
    if (!name_equal(&dialled_as, &connection->destination.name) ||
        (purpose != DIAL_OTHER && gateway_has_proxy(connection->gateway))) {
        dial_cancel(TAKE(flow->dial));
        fd_close(&connection->server_fd);
    }
    if (connection->server_fd >= 0)
        hand_over(flow);
    else if (!flow->dial)
        start_dial(flow, purpose);
}

static void on_server_greets(evutil_socket_t fd, short what, void *context)
{
    struct flow *flow = context;

    (void)fd, (void)what;
    flow->connection->is_not_http = true;
    route(flow, &other_protocol);
}

static void on_guest(evutil_socket_t fd, short what, void *context)
{
    struct flow *flow = context;
    bool has_ended = fd_poll(fd, POLLRDHUP, 0) > 0;
    ssize_t n = recv(fd, peeked, sizeof(peeked), MSG_PEEK);
    struct span first = span_make(peeked, (size_t)MAX(n, 0));
    bool is_web_port = protocol_is_web_port(flow->connection);
    const struct protocol *protocol = protocol_table[sniff_connection(flow->connection, first, true, &flow->hello)];

    (void)what;
    flow->connection->is_not_http = protocol && protocol->is_not_web;
    if (protocol)
        route(flow, protocol);
    else if (has_ended && (n > 0 || (n == 0 && !is_web_port)))
        route(flow, protocol_table[sniff_connection(flow->connection, first, false, &flow->hello)]);
    else if (has_ended)
        connection_close(flow_end(flow), false);
    else if (n > 0 && flow->may_dial_ahead) { /* the client has begun to speak, so it must also finish in time */
        flow->may_dial_ahead = false;
        event_add_ms(flow->timer, LIMIT_FIRST_BYTES_MS);
    }
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    struct flow *flow = context;

    (void)fd, (void)what;
    if (flow->may_dial_ahead)
        start_dial(flow, DIAL_OTHER);
    else
        connection_close(flow_end(flow), false);
}

/* Whether the gateway needs the name or the protocol even of a connection that its address alone allows. */
static bool minds_contents(const struct gateway *gateway)
{
    const struct spec *spec = &gateway->spec;

    return spec->policy.has_had_secret || spec->policy.denies_names || spec->storage.is_named ||
           gateway_has_proxy(gateway) || gateway->is_explicit_proxy || spec_get(spec, OPTION_AUDIT) ||
           spec_get(spec, OPTION_LEARN);
}

/* Called once the destination is set: refuses the connection, relays it, or waits for its first bytes. */
static void judge_address(struct flow *flow)
{
    struct connection *connection = flow->connection;
    struct gateway *gateway = connection->gateway;

    connection->decision = destination_decide(gateway, &connection->destination);
    if (!decision_allows(connection->decision) || connection->destination.at.port == 0) {
        admit(flow, connection->destination.at.port ? NULL : REASON_PORT_0);
        return;
    }
    if (!connection->decision.is_read && !connection->is_for_one_request &&
        (connection->destination.to_host ||
         (!minds_contents(gateway) && decision_allows(protocol_decide_by_address(connection))))) {
        route(flow, &other_protocol);
        return;
    }
    flow->may_dial_ahead = !protocol_is_web_port(connection) && !connection->decision.per_request;
    /* Edge-triggered, since what is peeked at stays readable. */
    flow->guest_event = event_new(gateway->base, connection->guest_fd, EV_READ | EV_PERSIST | EV_ET, on_guest, flow);
    flow->timer = evtimer_new(gateway->base, on_timer, flow);
    if (!flow->guest_event || !flow->timer || event_add(flow->guest_event, NULL) < 0)
        connection_abandon(flow_end(flow));
    else
        event_add_ms(flow->timer, flow->may_dial_ahead ? GREETING_WAIT_MS : LIMIT_FIRST_BYTES_MS);
}

static void turn_away(struct flow *flow, unsigned status, const char *text)
{
    static char unwanted[LIMIT_HEAD_BYTES];
    AUTO_BUF struct buf reply = { 0 };
    AUTO_BUF struct buf body = { 0 };
    AUTO_HEAD struct http_head head;
    struct connection *connection = flow_end(flow);

    http_head_init(&head);
    head.status = status;
    http_head_add(&head, SPAN("Content-Type"), SPAN("text/plain"));
    buf_printf(&body, "hushbox: %s\n", text);
    http1_write_answer(&reply, &head, buf_span(&body), false);
    /* An unread request would turn the close into a reset. */
    recv(connection->guest_fd, unwanted, sizeof(unwanted), 0);
    send(connection->guest_fd, buf_string(&reply), buf_len(&reply), 0);
    connection_close(connection, false);
}

static void on_proxy_target(void *context, enum dns_code code, const struct address *addresses, size_t count)
{
    static const char established[] = "HTTP/1.1 200 Connection established\r\n\r\n";
    struct flow *flow = context;
    struct connection *connection = flow->connection;

    (void)code;
    if (count == 0) {
        bool was_refused = flow->lookup.was_refused;

        turn_away(flow, was_refused ? 403 : 502, was_refused ? "the name is not allowed" : "the name does not resolve");
        return;
    }
    destination_resolve(connection->gateway, &(struct endpoint){ addresses[0], flow->target.port }, false,
                        &connection->destination);
    if (flow->target.name.text[0])
        destination_claim(connection->gateway, &connection->destination, &flow->target.name);

    struct query query = destination_query(&connection->destination);
    struct record record = { "connect", &query, gateway_decide(connection->gateway, &query) };
    if (!decision_allows(record.decision)) {
        AUTO_BUF struct buf why = { 0 };

        report_decision(connection->gateway, &record);
        report_explain(&record, &why);
        turn_away(flow, 403, buf_string(&why));
        return;
    }
    if (flow->connect_len) {
        recv(connection->guest_fd, peeked, flow->connect_len, 0);
        send(connection->guest_fd, established, strlen(established), 0);
    }
    connection->is_for_one_request = flow->connect_len == 0;
    judge_address(flow);
}

static bool read_target(struct flow *flow, const struct http_head *head, size_t len)
{
    bool is_connect = span_is(head->method, "CONNECT");

    flow->connect_len = is_connect ? len : 0;
    if (!(is_connect || head->is_absolute) || !authority_parse(head->authority, &flow->target))
        return false;
    if (flow->target.port == 0)
        flow->target.port = is_connect ? 443 : 80;
    return true;
}

/* The sender of an https:// URL expects the proxy to add TLS, whereas a session would send it on in the clear. */
static bool asks_for_https(struct span line)
{
    span_next(&line, ' ');
    return span_eat(&line, "https://");
}

static void on_proxy_request(evutil_socket_t fd, short what, void *context)
{
    struct flow *flow = context;
    bool gave_up = (what & EV_TIMEOUT) || fd_poll(fd, POLLRDHUP, 0) > 0;
    ssize_t n = recv(fd, peeked, sizeof(peeked), MSG_PEEK);
    AUTO_HEAD struct http_head head;

    ssize_t len = http1_parse_request(span_make(peeked, (size_t)MAX(n, 0)), &head);
    if (len == 0 && !gave_up && n < (ssize_t)sizeof(peeked))
        return;
    if (len <= 0 || !read_target(flow, &head, (size_t)len)) {
        turn_away(flow, 400, "this is the sandbox's proxy; send CONNECT, or a request for an http:// URL");
        return;
    }
    if (asks_for_https(span_make(peeked, (size_t)len))) {
        report_limit(flow->connection->gateway, "refused a request for an https:// URL in plain HTTP; have the "
                                                "client reach its proxy with CONNECT");
        turn_away(flow, 400, "this is the sandbox's proxy; send CONNECT for an https:// URL");
        return;
    }
    event_drop(&flow->guest_event);
    if (!flow->target.name.text[0]) {
        on_proxy_target(flow, DNS_OK, &flow->target.address, 1);
        return;
    }
    flow->lookup = (struct lookup){
        .gateway = flow->connection->gateway,
        .name = flow->target.name,
        .port = flow->target.port,
        .done = on_proxy_target,
        .context = flow,
    };
    lookup_start(&flow->lookup);
}

void flow_start(struct connection *connection)
{
    struct flow *flow = flow_new(connection);

    if (flow)
        judge_address(flow);
}

void flow_start_as_proxy(struct connection *connection)
{
    struct flow *flow = flow_new(connection);

    if (!flow)
        return;
    flow->guest_event = event_new(connection->gateway->base, connection->guest_fd, EV_READ | EV_PERSIST | EV_ET,
                                  on_proxy_request, flow);
    if (flow->guest_event)
        event_add_ms(flow->guest_event, LIMIT_FIRST_BYTES_MS);
    else
        connection_abandon(flow_end(flow));
}

void flow_relay_anew(struct connection *connection)
{
    fd_close(&connection->server_fd);

    struct flow *flow = flow_new(connection);
    if (!flow)
        return;
    flow->protocol = &other_protocol;
    start_dial(flow, DIAL_TUNNEL);
}
