#include "gateway/tls/terminate.h"

#include "gateway/flow.h"
#include "gateway/http/session.h"
#include "gateway/report.h"
#include "gateway/tls/tls.h"

#include <openssl/err.h>

struct handshakes {
    struct connection *connection;
    struct name host;
    bool guest_offers_http;
    SSL *server, *guest;
    struct event *ready, *deadline;
};

static struct connection *handshakes_end(struct handshakes *handshakes)
{
    struct connection *connection = handshakes->connection;

    event_drop(&handshakes->ready);
    event_drop(&handshakes->deadline);
    SSL_free(handshakes->server);
    SSL_free(handshakes->guest);
    free(handshakes);
    ERR_clear_error();
    return connection;
}

/* `cure`, which may be NULL, is another than --passthrough. That one cannot serve where requests must be read. */
static void report_with_cures(const struct connection *connection, const char *cause, const char *cure)
{
    struct query query = destination_query(&connection->destination);
    AUTO_BUF struct buf flag = { 0 };

    policy_describe_passthrough(&query, &flag);
    if (!decision_needs_http(connection->decision))
        report_connection_failure(connection, "%s; %s%sto relay it unread, add %s", cause, cure ? cure : "",
                                  cure ? ", or " : "", buf_string(&flag));
    else
        report_connection_failure(connection, "%s; %s%s--passthrough cannot serve beside its secret or HTTP rule",
                                  cause, cure ? cure : "", cure ? ", as " : "");
}

#define CURE_BUNDLE "have it use the bundle in $SSL_CERT_FILE"

void terminate_report_hang_up(const struct connection *connection)
{
    const struct connection *other = LIST_FIRST(&connection->gateway->connections);

    /* Then this one was a spare, as browsers and pools open. */
    for (; other; other = LIST_NEXT(other, entry))
        if (other->has_been_used && name_equal(&other->destination.name, &connection->destination.name))
            return;
    report_with_cures(connection, "the client hung up unused, as one does that pins certificates", CURE_BUNDLE);
}

static void explain_failure(const struct handshakes *handshakes)
{
    const struct connection *connection = handshakes->connection;
    long verdict = SSL_get_verify_result(handshakes->server);
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    int code = ERR_GET_REASON(ERR_peek_error());
    AUTO_BUF struct buf cause = { 0 };

    if (verdict != X509_V_OK) {
        buf_printf(&cause, "its certificate is not trusted (%s), so nothing was sent",
                   X509_verify_cert_error_string(verdict));
        report_with_cures(connection, buf_string(&cause), "for a private CA, add --upstream-ca FILE");
    } else if (handshakes->guest ? tls_guest_has_certificate(handshakes->guest)
                                 : tls_server_wants_certificate(handshakes->server)) {
        report_with_cures(connection, "it takes a client certificate, which the gateway cannot pass on", NULL);
    } else if (!handshakes->guest && !reason) {
        report_connection_failure(connection, "TLS with it failed: it closed the connection");
    } else if (code == SSL_R_TLSV1_ALERT_UNKNOWN_CA || code == SSL_R_SSLV3_ALERT_BAD_CERTIFICATE ||
               code == SSL_R_SSLV3_ALERT_CERTIFICATE_UNKNOWN) {
        report_with_cures(connection, "the client does not trust the sandbox's CA", CURE_BUNDLE);
    } else if (!handshakes->guest || code == SSL_R_UNSUPPORTED_PROTOCOL || code == SSL_R_NO_SHARED_CIPHER) {
        buf_printf(&cause, "TLS with %s failed: %s", handshakes->guest ? "the client" : "it", reason);
        report_with_cures(connection, buf_string(&cause), NULL);
    } else {
        terminate_report_hang_up(connection);
    }
}

static const struct engine *choose_engine(const struct handshakes *handshakes)
{
    const struct protocol *protocol = protocol_by_alpn(tls_chosen_protocol(handshakes->guest));
    const struct engine *engine = protocol_choose_engine(protocol, handshakes->connection);

    return engine ? engine : &unknown_engine;
}

/* Mail, news, directories, DNS, file transfer, chat, telephony, queues, logs and databases. */
static bool is_port_of_other_tls(uint16_t port)
{
    static const uint16_t ports[] = { 465,  563,  636,  853,  989,  990,  992,   993,   995,   1433,  3269, 3306,
                                      5061, 5223, 5349, 5432, 5671, 6379, 6380,  6514,  6697,  7687,  8883, 9092,
                                      9093, 9094, 9096, 9098, 9142, 9440, 26257, 27017, 27018, 27019, 61617 };

    for (size_t i = 0; i < COUNT(ports); i++)
        if (ports[i] == port)
            return true;
    return false;
}

/*
 * TLS that is not HTTP is best left alone, as it often has a CA of its own or client certificates. The hello proves
 * nothing, since a guest can offer no HTTP and then speak it, so the server must decline an offer of HTTP. A few
 * servers of HTTP take no offer, so the port must agree as well, and more surely where there are secrets to find.
 */
static bool may_relay(const struct handshakes *handshakes)
{
    const struct connection *connection = handshakes->connection;
    uint16_t port = connection->destination.at.port;

    if (handshakes->guest_offers_http || decision_needs_http(connection->decision))
        return false;
    return connection->gateway->spec.policy.has_had_secret ? is_port_of_other_tls(port) : port != 443 && port != 8443;
}

/* Its handshake is over, well or badly. A server that merely went away has shown nothing. */
static bool is_other_protocol(const struct handshakes *handshakes, int status)
{
    return may_relay(handshakes) && !handshakes->guest && (status == SSL_ERROR_NONE || status == SSL_ERROR_SSL) &&
           !span_starts(tls_chosen_protocol(handshakes->server), "http/");
}

static void advance(evutil_socket_t fd, short what, void *context)
{
    struct handshakes *handshakes = context;
    struct connection *connection = handshakes->connection;
    SSL *ssl = handshakes->guest ? handshakes->guest : handshakes->server;

    ERR_clear_error();
    int status = SSL_get_error(ssl, SSL_do_handshake(ssl));
    if (status == SSL_ERROR_WANT_READ || status == SSL_ERROR_WANT_WRITE) {
        event_drop(&handshakes->ready);
        handshakes->ready = event_new(connection->gateway->base, SSL_get_fd(ssl),
                                      status == SSL_ERROR_WANT_READ ? EV_READ : EV_WRITE, advance, handshakes);
        if (handshakes->ready && event_add(handshakes->ready, NULL) == 0)
            return;
        report_no_memory(connection->gateway);
    } else if (is_other_protocol(handshakes, status)) {
        flow_relay_anew(handshakes_end(handshakes));
        return;
    } else if (status != SSL_ERROR_NONE) {
        explain_failure(handshakes);
    } else if (handshakes->guest) {
        const struct engine *engine = choose_engine(handshakes);
        SSL *guest = TAKE(handshakes->guest), *server = TAKE(handshakes->server);

        session_start(handshakes_end(handshakes), guest, server, engine);
        return;
    } else if (SSL_get0_peer_certificate(ssl) && SSL_get_verify_result(ssl) == X509_V_OK) {
        handshakes->guest =
            tls_toward_guest(connection->gateway->tls, connection->guest_fd, handshakes->host.text, ssl);
        if (handshakes->guest) {
            advance(fd, what, handshakes);
            return;
        }
        report_no_memory(connection->gateway);
    }
    connection_close(handshakes_end(handshakes), true);
}

static void on_deadline(evutil_socket_t fd, short what, void *context)
{
    struct handshakes *handshakes = context;

    (void)fd, (void)what;
    report_connection_failure(handshakes->connection, "the %s did not finish its TLS handshake in %d s",
                              handshakes->guest ? "client" : "server", LIMIT_HANDSHAKE_MS / 1000);
    connection_close(handshakes_end(handshakes), true);
}

static void list_protocols(const struct handshakes *handshakes, const struct hello *hello, struct buf *out)
{
    if (decision_needs_http(handshakes->connection->decision)) {
        buf_add_string(out, hello->offers_http2 ? TLS_HTTP2 : "");
        buf_add_string(out, hello->offers_http1 || !hello->offers_http2 ? TLS_HTTP1 : "");
    } else {
        buf_add(out, span_make(hello->protocols, hello->protocols_len));
        buf_add_string(out, may_relay(handshakes) ? TLS_HTTP1 : "");
    }
}

void terminate_start(struct connection *connection, const struct hello *hello)
{
    const struct destination *destination = &connection->destination;
    struct handshakes *handshakes = calloc(1, sizeof(*handshakes));
    AUTO_BUF struct buf protocols = { 0 };

    if (!handshakes) {
        connection_abandon(connection);
        return;
    }
    handshakes->connection = connection;
    handshakes->host = destination->name;
    if (!destination->name.text[0])
        span_copy(span_of(address_text(&destination->at.address).text), handshakes->host.text,
                  sizeof(handshakes->host.text));
    handshakes->guest_offers_http = hello->offers_http1 || hello->offers_http2;
    list_protocols(handshakes, hello, &protocols);
    handshakes->deadline = evtimer_new(connection->gateway->base, on_deadline, handshakes);
    handshakes->server =
        tls_toward_server(connection->gateway->tls, connection->server_fd, handshakes->host.text, buf_span(&protocols));
    if (!handshakes->deadline || !handshakes->server || protocols.failed) {
        connection_abandon(handshakes_end(handshakes));
        return;
    }
    /* Only what a server sends is ever left in the clear with a value in it. */
    if (connection->gateway->scrubber)
        SSL_set_options(handshakes->server, SSL_OP_CLEANSE_PLAINTEXT);
    event_add_ms(handshakes->deadline, LIMIT_HANDSHAKE_MS);
    advance(-1, 0, handshakes);
}
