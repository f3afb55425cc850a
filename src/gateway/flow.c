#include "gateway/flow.h"

#include "base/fd.h"
#include "gateway/dial.h"
#include "gateway/http/session.h"
#include "gateway/liveness.h"
#include "gateway/relay.h"
#include "gateway/report.h"
#include "gateway/tls/terminate.h"

#include <poll.h>

/* A client that is silent for this long, off the web ports, is taken to wait for the server's greeting. */
#define GREETING_WAIT_MS 20

struct flow {
    struct connection *connection;
    struct event *guest_event, *server_event, *timer;
    struct dial *dial;
    enum sniffed speaks; /* SNIFFED_TOO_LITTLE until it is known */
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

static bool is_web_port(const struct connection *connection)
{
    return connection->destination.at.port == 80 || connection->destination.at.port == 443;
}

static struct decision decide(const struct connection *connection, bool by_address_alone)
{
    struct query query = destination_query(&connection->destination);

    query.name_is_claimed |= by_address_alone;
    if (by_address_alone && connection->destination.is_synthetic)
        return (struct decision){ .cause = CAUSE_NO_RULE };
    return gateway_decide(connection->gateway, &query);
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
    enum sniffed speaks = flow->speaks;
    struct connection *connection = flow_end(flow);

    connection->was_dialled = true;
    liveness_watch(connection);
    if (connection->is_cut)
        connection_close(connection, true);
    else if (speaks == SNIFFED_HTTP1 || speaks == SNIFFED_HTTP2)
        session_start(connection, NULL, NULL, speaks == SNIFFED_HTTP2 ? &http2_engine : &http1_engine);
    else if (speaks == SNIFFED_TLS && connection->decision.is_read)
        terminate_start(connection, &hello);
    else
        relay_start(connection);
}

static void on_server_greets(evutil_socket_t fd, short what, void *context);

static void on_dialled(void *context, bool connected)
{
    struct flow *flow = context;
    struct connection *connection = flow->connection;

    flow->dial = NULL;
    if (!connected) {
        connection_close(flow_end(flow), true);
    } else if (flow->speaks != SNIFFED_TOO_LITTLE) {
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

/* What is neither TLS nor HTTP has no name to check. Returns why it cannot pass, or NULL. */
static const char *judge_nameless(const struct connection *connection, enum sniffed speaks)
{
    struct decision by_address = decide(connection, true);

    if (connection->decision.per_request)
        return "rules for its methods or paths apply, and this is neither TLS nor HTTP";
    /* A server might accept it, and what it then sent would not be scrubbed. */
    if (speaks == SNIFFED_BROKEN_TLS && connection->decision.is_read)
        return "its TLS hello is malformed or too long, so its requests cannot be read";
    if ((decision_allows(by_address) && !by_address.per_request) || connection->destination.to_host)
        return NULL;
    if (speaks == SNIFFED_BROKEN_TLS)
        return "its TLS hello is malformed or too long, so the server's name cannot be checked";
    /* Some hosts offer SSH on 443. To a server of plain HTTP, its greeting could be the start of a request. */
    if (is_web_port(connection) && !(speaks == SNIFFED_SSH && connection->destination.at.port == 443))
        return "it is neither TLS nor HTTP, so the server's name cannot be checked; to allow any protocol, give "
               "--allow its address";
    return NULL;
}

static const char *judge_tls(struct flow *flow)
{
    struct connection *connection = flow->connection;
    bool is_nameless = !flow->hello.server_name.text[0] && !connection->destination.to_host;

    destination_claim(connection->gateway, &connection->destination, &flow->hello.server_name);
    connection->decision = decide(connection, false);
    if (is_nameless && !decision_allows(connection->decision))
        return "its TLS names no server, so a name rule cannot apply; use the name, or give --allow the address";
    if (is_nameless)
        connection->destination.name = (struct name){ "" };
    return NULL;
}

static void route(struct flow *flow, enum sniffed speaks)
{
    struct connection *connection = flow->connection;
    struct name dialled_as = connection->destination.name;
    bool is_http = speaks == SNIFFED_HTTP1 || speaks == SNIFFED_HTTP2;
    enum dial_purpose purpose = speaks == SNIFFED_HTTP1            ? DIAL_HTTP
                                : is_http || speaks == SNIFFED_TLS ? DIAL_TUNNEL
                                                                   : DIAL_OTHER;

    flow->speaks = speaks;
    event_drop(&flow->guest_event);
    event_drop(&flow->server_event);
    event_drop(&flow->timer);
    /* Plain HTTP is judged, and recorded, request by request. */
    if (!is_http && !admit(flow, speaks == SNIFFED_TLS ? judge_tls(flow) : judge_nameless(connection, speaks)))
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
    route(flow, SNIFFED_OTHER);
}

static void on_guest(evutil_socket_t fd, short what, void *context)
{
    static char bytes[LIMIT_HELLO_BYTES];
    struct flow *flow = context;
    struct pollfd ended = { .fd = fd, .events = POLLRDHUP };
    bool has_ended = poll(&ended, 1, 0) > 0;
    ssize_t n = recv(fd, bytes, sizeof(bytes), MSG_PEEK);
    enum sniffed speaks = sniff(span_make(bytes, (size_t)MAX(n, 0)), is_web_port(flow->connection), &flow->hello);

    (void)what;
    flow->connection->is_not_http = speaks == SNIFFED_OTHER || speaks == SNIFFED_SSH;
    if (speaks != SNIFFED_TOO_LITTLE)
        route(flow, speaks);
    else if (has_ended && (n > 0 || (n == 0 && !is_web_port(flow->connection))))
        route(flow, n > 0 && bytes[0] == 22 ? SNIFFED_BROKEN_TLS : SNIFFED_OTHER);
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
    connection->decision = decide(connection, false);
    if (!decision_allows(connection->decision) || connection->destination.at.port == 0) {
        admit(flow, connection->destination.at.port ? NULL : REASON_PORT_0);
        return;
    }
    if (!connection->decision.is_read && !connection->is_for_one_request &&
        (connection->destination.to_host || (!minds_contents(gateway) && decision_allows(decide(connection, true))))) {
        route(flow, SNIFFED_OTHER);
        return;
    }
    flow->may_dial_ahead = !is_web_port(connection) && !connection->decision.per_request;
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
    *flow = (struct flow){ .connection = connection, .speaks = SNIFFED_OTHER };
    start_dial(flow, DIAL_TUNNEL);
}
