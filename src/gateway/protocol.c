#include "gateway/protocol.h"

#include "gateway/http/session.h"
#include "gateway/relay.h"
#include "gateway/sniff.h"
#include "gateway/tls/terminate.h"

#define ROW(id, row) &(row),
const struct protocol *const protocol_table[] = { PROTOCOL_ROWS(ROW) NULL };

const struct protocol *protocol_by_alpn(struct span name)
{
    const struct protocol *const *row = protocol_table;

    while (*row && !((*row)->alpn && span_is(name, (*row)->alpn)))
        row++;
    return *row;
}

const struct protocol *protocol_by_greeting(struct span bytes)
{
    const struct protocol *const *row = protocol_table;

    while (*row && !((*row)->is_greeting && (*row)->is_greeting(bytes)))
        row++;
    return *row;
}

const struct engine *protocol_choose_engine(const struct protocol *protocol, const struct connection *connection)
{
    if (protocol && protocol->engine)
        return protocol->engine;
    return decision_needs_http(connection->decision) ? &http1_engine : NULL;
}

bool protocol_is_web_port(const struct connection *connection)
{
    return connection->destination.at.port == 80 || connection->destination.at.port == 443;
}

struct decision protocol_decide(const struct connection *connection, bool by_address_alone)
{
    struct query query = destination_query(&connection->destination);

    query.name_is_claimed |= by_address_alone;
    if (by_address_alone && connection->destination.is_synthetic)
        return (struct decision){ .cause = CAUSE_NO_RULE };
    return gateway_decide(connection->gateway, &query);
}

static const char *judge_tls(struct connection *connection, const struct hello *hello)
{
    bool is_nameless = !hello->server_name.text[0] && !connection->destination.to_host;

    destination_claim(connection->gateway, &connection->destination, &hello->server_name);
    connection->decision = protocol_decide(connection, false);
    if (is_nameless && !decision_allows(connection->decision))
        return "its TLS names no server, so a name rule cannot apply; use the name, or give --allow the address";
    if (is_nameless)
        connection->destination.name = (struct name){ "" };
    return NULL;
}

/* For what has no server's name to check. `unless_by_address` is the refusal, if any, where only a name is allowed. */
static const char *judge_nameless(const struct connection *connection, const char *unless_by_address)
{
    struct decision by_address = protocol_decide(connection, true);

    if (connection->decision.per_request)
        return "rules for its methods or paths apply, and this is neither TLS nor HTTP";
    if ((decision_allows(by_address) && !by_address.per_request) || connection->destination.to_host)
        return NULL;
    return unless_by_address;
}

static const char *judge_broken_tls(struct connection *connection, const struct hello *hello)
{
    (void)hello;
    /* A server might accept the hello, and what it then sent would not be scrubbed. */
    if (connection->decision.is_read && !connection->decision.per_request)
        return "its TLS hello is malformed or too long, so its requests cannot be read";
    return judge_nameless(connection, "its TLS hello is malformed or too long, so the server's name cannot be checked");
}

static const char *judge_other(struct connection *connection, const struct hello *hello)
{
    static const char on_web_port[] =
        "it is neither TLS nor HTTP, so the server's name cannot be checked; to allow any "
        "protocol, give --allow its address";

    (void)hello;
    return judge_nameless(connection, protocol_is_web_port(connection) ? on_web_port : NULL);
}

/* Some hosts offer SSH on 443. To a server of plain HTTP, SSH's greeting could be the start of a request. */
static const char *judge_ssh(struct connection *connection, const struct hello *hello)
{
    return connection->destination.at.port == 443 ? judge_nameless(connection, NULL) : judge_other(connection, hello);
}

static void start_relay(struct connection *connection, const struct hello *hello)
{
    (void)hello;
    relay_start(connection);
}

static void start_tls(struct connection *connection, const struct hello *hello)
{
    (connection->decision.is_read ? terminate_start : start_relay)(connection, hello);
}

const struct protocol tls_protocol = {
    .match = sniff_tls,
    .dial_purpose = DIAL_TUNNEL,
    .judge = judge_tls,
    .start = start_tls,
};

const struct protocol broken_tls_protocol = {
    .match = sniff_broken_tls,
    .dial_purpose = DIAL_OTHER,
    .judge = judge_broken_tls,
    .start = start_relay,
};

const struct protocol http2_protocol = {
    .match = sniff_http2,
    .dial_purpose = DIAL_TUNNEL,
    .engine = &http2_engine,
    .alpn = "h2",
    .is_greeting = sniff_http2_greeting,
};

const struct protocol http1_protocol = {
    .match = sniff_http1,
    .dial_purpose = DIAL_HTTP,
    .engine = &http1_engine,
    .alpn = "http/1.1",
};

const struct protocol ssh_protocol = {
    .match = sniff_ssh,
    .is_not_web = true,
    .dial_purpose = DIAL_OTHER,
    .judge = judge_ssh,
    .start = start_relay,
};

const struct protocol other_protocol = {
    .match = sniff_anything,
    .is_not_web = true,
    .dial_purpose = DIAL_OTHER,
    .judge = judge_other,
    .start = start_relay,
};
