#include "gateway/flow.h"

#include "base/fd.h"
#include "gateway/dial.h"
#include "gateway/http/session.h"
#include "gateway/liveness.h"
#include "gateway/report.h"
#include "gateway/sniff.h"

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
};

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

/* Records the connection's decision. Unless that lets it go on, the flow is over. */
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

    connection->was_dialled = true;
    liveness_watch(connection);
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
    if (protocol->judge && !admit(flow, protocol->judge(connection, &flow->hello)))
        return;
    /* What was dialled ahead will do, unless that was for another name. */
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
    static char bytes[LIMIT_HELLO_BYTES];
    struct flow *flow = context;
    bool has_ended = fd_poll(fd, POLLRDHUP, 0) > 0;
    ssize_t n = recv(fd, bytes, sizeof(bytes), MSG_PEEK);
    struct span first = span_make(bytes, (size_t)MAX(n, 0));
    bool is_web_port = protocol_is_web_port(flow->connection);
    const struct protocol *protocol = protocol_table[sniff(first, is_web_port, &flow->hello)];

    (void)what;
    flow->connection->is_not_http = protocol && protocol->is_not_web;
    if (protocol)
        route(flow, protocol);
    else if (has_ended && (n > 0 || (n == 0 && !is_web_port)))
        route(flow, protocol_table[sniff_unfinished(first, is_web_port, &flow->hello)]);
    else if (has_ended)
        connection_close(flow_end(flow), false);
    else if (n > 0 && flow->may_dial_ahead) { /* it has begun to speak, so it must also finish in time */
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

/* Whether anything could turn on the name or the protocol of a connection that its address alone allows. */
static bool minds_contents(const struct gateway *gateway)
{
    const struct spec *spec = &gateway->spec;

    return spec->policy.has_had_secret || spec->policy.denies_names || spec->storage.is_named ||
           gateway_has_proxy(gateway) || gateway->is_explicit_proxy || spec_get(spec, OPTION_AUDIT) ||
           spec_get(spec, OPTION_LEARN);
}

void flow_start(struct connection *connection)
{
    struct gateway *gateway = connection->gateway;
    struct flow *flow = calloc(1, sizeof(*flow));

    if (!flow) {
        connection_abandon(connection);
        return;
    }
    flow->connection = connection;
    connection->decision = protocol_decide(connection, false);
    if (!decision_allows(connection->decision) || connection->destination.at.port == 0) {
        admit(flow, connection->destination.at.port ? NULL : REASON_PORT_0);
        return;
    }
    if (!connection->decision.is_read && !connection->is_for_one_request &&
        (connection->destination.to_host ||
         (!minds_contents(gateway) && decision_allows(protocol_decide(connection, true))))) {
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

void flow_relay_anew(struct connection *connection)
{
    struct flow *flow = calloc(1, sizeof(*flow));

    fd_close(&connection->server_fd);
    if (!flow) {
        connection_abandon(connection);
        return;
    }
    *flow = (struct flow){ .connection = connection, .protocol = &other_protocol };
    start_dial(flow, DIAL_TUNNEL);
}
