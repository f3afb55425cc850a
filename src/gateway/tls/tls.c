#include "gateway/tls/tls.h"

#include "gateway/flow.h"
#include "gateway/http/session.h"
#include "gateway/report.h"
#include "gateway/tls/ca.h"
#include "gateway/tls/guest_trust.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>

/* Protocols as ALPN lists them. */
#define TLS_HTTP1 "\x08http/1.1"
#define TLS_HTTP2 "\x02h2"

/* In the order that browsers use, which puts the cheapest cipher first. */
#define CIPHER_SUITES "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256"

#define CURE_BUNDLE "have it use the bundle in $SSL_CERT_FILE"

struct tls {
    struct ca *ca;
    struct buf roots;
    bool has_parsed_all_roots;
    SSL_CTX *toward_server, *toward_guest;
};

int tls_new(struct roots *roots, struct tls **out, struct buf *trust, struct error *error)
{
    AUTO_FREE struct tls *tls = calloc(1, sizeof(*tls));

    /*
     * The host's openssl.cnf could load modules, which confinement forbids. And OpenSSL 3.0 would go on to use a
     * library context that it had no memory to set up.
     */
    if (!tls || !OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, NULL) ||
        !OSSL_LIB_CTX_get0_global_default() || !(tls->ca = ca_new()))
        return error_refuse(error, "cannot make the sandbox's CA; check this host's OpenSSL, and its free memory");
    if (guest_trust_write(roots, ca_certificate(tls->ca), trust) < 0) {
        ca_free(tls->ca);
        return error_memory(error);
    }
    /* Servers are verified against the host's roots alone, never against our own CA. */
    tls->roots = roots->all;
    roots->all = (struct buf){ 0 };
    *out = TAKE(tls);
    return 0;
}

/* Adds to `store` the roots whose DER contains `wanted`, or every root if `wanted` is empty. */
static void load_roots(const struct tls *tls, X509_STORE *store, struct span wanted)
{
    AUTO_BUF struct buf der = { 0 };

    for (struct span rest = buf_span(&tls->roots); roots_next(&rest, &der).len;) {
        const unsigned char *bytes = (const unsigned char *)buf_string(&der);
        X509 *root =
            !wanted.len || span_contains(buf_span(&der), wanted) ? d2i_X509(NULL, &bytes, (long)buf_len(&der)) : NULL;

        if (root)
            X509_STORE_add_cert(store, root);
        X509_free(root);
    }
}

/* Whether the chain verifies with the roots parsed so far. Leaves `context` untouched for the real verification. */
static bool reaches_root(X509_STORE_CTX *context)
{
    X509_STORE_CTX *trial = X509_STORE_CTX_new();
    bool reaches = trial &&
                   X509_STORE_CTX_init(trial, X509_STORE_CTX_get0_store(context), X509_STORE_CTX_get0_cert(context),
                                       X509_STORE_CTX_get0_untrusted(context)) &&
                   X509_verify_cert(trial) > 0;

    X509_STORE_CTX_free(trial);
    return reaches;
}

/*
 * Parsing every root takes longer than a whole request, so at first only the roots that the chain names are parsed.
 * This decides nothing: it only fills the store from the host's roots before OpenSSL verifies as usual.
 */
static int verify(X509_STORE_CTX *context, void *argument)
{
    struct tls *tls = argument;
    X509_STORE *store = X509_STORE_CTX_get0_store(context);
    STACK_OF(X509) *chain = X509_STORE_CTX_get0_untrusted(context);

    ERR_set_mark();
    if (!tls->has_parsed_all_roots && !reaches_root(context)) {
        for (int i = 0; i < MIN(sk_X509_num(chain), 8); i++) {
            const unsigned char *name;
            size_t len;

            if (X509_NAME_get0_der(X509_get_issuer_name(sk_X509_value(chain, i)), &name, &len))
                load_roots(tls, store, span_make(name, len));
        }
        if (!reaches_root(context)) {
            load_roots(tls, store, SPAN(""));
            tls->has_parsed_all_roots = true;
        }
    }
    ERR_pop_to_mark();
    return X509_verify_cert(context);
}

/* The name of ALPN's choice, or the empty span. */
static struct span chosen_protocol(const SSL *ssl)
{
    const unsigned char *chosen;
    unsigned len;

    SSL_get0_alpn_selected(ssl, &chosen, &len);
    return len ? span_make(chosen, len) : SPAN("");
}

/* Gives the guest the protocol that the server chose. A server that chose none speaks HTTP/1, if it speaks HTTP. */
static int choose_protocol(SSL *ssl, const unsigned char **out, unsigned char *out_len, const unsigned char *offered,
                           unsigned offered_len, void *argument)
{
    struct span chosen = chosen_protocol(SSL_get_app_data(ssl));
    struct reader reader = reader_of(span_make(offered, offered_len));

    (void)argument;
    while (reader.rest.len && !reader.failed) {
        struct span protocol = wire_get_bytes(&reader, wire_get_u8(&reader));

        if (span_equal(protocol, chosen.len ? chosen : SPAN("http/1.1"))) {
            *out = (const unsigned char *)protocol.data;
            *out_len = (unsigned char)protocol.len;
            return SSL_TLSEXT_ERR_OK;
        }
    }
    return SSL_TLSEXT_ERR_NOACK;
}

/* Notes that the server asked for a client certificate, and goes on without one, which many servers accept. */
static int note_certificate_request(SSL *server, X509 **certificate, EVP_PKEY **key)
{
    (void)certificate, (void)key;
    SSL_set_app_data(server, server);
    return 0;
}

static bool server_wants_certificate(const SSL *server)
{
    return SSL_get_app_data(server);
}

/* A guest that sends a client certificate fails its handshake, as the gateway cannot present it to the server. */
static int refuse_guests_certificate(X509_STORE_CTX *context, void *argument)
{
    (void)argument;
    X509_STORE_CTX_set_error(context, X509_V_ERR_APPLICATION_VERIFICATION);
    return 0;
}

SSL_CTX *tls_new_context(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);

    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION) ||
        !SSL_CTX_set_ciphersuites(context, CIPHER_SUITES)) {
        SSL_CTX_free(context);
        return NULL;
    }
    SSL_CTX_set_security_level(context, 2);
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_read_ahead(context, 1);
    return context;
}

static bool expect_host(SSL *ssl, const char *host)
{
    struct address address;

    SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (address_parse(span_of(host), &address))
        return X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host);
    return SSL_set_tlsext_host_name(ssl, host) && X509_VERIFY_PARAM_set1_host(SSL_get0_param(ssl), host, strlen(host));
}

SSL *tls_toward_server(struct tls *tls, int fd, const char *host, struct span protocols)
{
    if (!tls->toward_server && (tls->toward_server = tls_new_context(TLS_client_method()))) {
        SSL_CTX_set_verify(tls->toward_server, SSL_VERIFY_PEER, NULL);
        SSL_CTX_set_cert_verify_callback(tls->toward_server, verify, tls);
        SSL_CTX_set_client_cert_cb(tls->toward_server, note_certificate_request);
        /* Accept partial chains, as curl does: a company's --upstream-ca may be an intermediate. */
        X509_STORE_set_flags(SSL_CTX_get_cert_store(tls->toward_server), X509_V_FLAG_PARTIAL_CHAIN);
    }
    SSL *ssl = tls->toward_server ? SSL_new(tls->toward_server) : NULL;
    if (!ssl || !SSL_set_fd(ssl, fd) || !expect_host(ssl, host) ||
        SSL_set_alpn_protos(ssl, (const unsigned char *)protocols.data, (unsigned)protocols.len) != 0) {
        SSL_free(ssl);
        return NULL;
    }
    SSL_set_connect_state(ssl);
    return ssl;
}

bool tls_use_certificate(struct tls *tls, SSL *guest, const char *host)
{
    X509 *certificate;
    EVP_PKEY *key;

    return ca_issue(tls->ca, host, time(NULL), &certificate, &key) &&
           SSL_use_cert_and_key(guest, certificate, key, NULL, 1);
}

/*
 * Presents the guest a certificate for `host`. The handshake copies the protocol of `server`, and any request of the
 * server's for a client certificate, so `server` must outlast the handshake.
 */
static SSL *tls_toward_guest(struct tls *tls, int fd, const char *host, SSL *server)
{
    if (!tls->toward_guest && (tls->toward_guest = tls_new_context(TLS_server_method()))) {
        SSL_CTX_set_options(tls->toward_guest, SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_PRIORITIZE_CHACHA);
        SSL_CTX_set_alpn_select_cb(tls->toward_guest, choose_protocol, NULL);
        SSL_CTX_set_cert_verify_callback(tls->toward_guest, refuse_guests_certificate, NULL);
    }
    SSL *ssl = tls->toward_guest ? SSL_new(tls->toward_guest) : NULL;
    if (!ssl || !SSL_set_fd(ssl, fd) || !tls_use_certificate(tls, ssl, host) || !SSL_set_app_data(ssl, server)) {
        SSL_free(ssl);
        return NULL;
    }
    /* Ask the guest too, or it would go on without its certificate and learn only that the server refuses. */
    if (server_wants_certificate(server)) {
        SSL_set_verify(ssl, SSL_VERIFY_PEER, NULL);
        SSL_set_client_CA_list(ssl, SSL_dup_CA_list(SSL_get_client_CA_list(server)));
    }
    SSL_set_accept_state(ssl);
    return ssl;
}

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

/* Advises `cure`, which may be NULL, and --passthrough unless the connection's requests must be read. */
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

void tls_report_hang_up(const struct connection *connection)
{
    const struct connection *other = LIST_FIRST(&connection->gateway->connections);

    /* If another connection to the name was used, this connection was only a spare, as browsers and pools open. */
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
    } else if (handshakes->guest ? SSL_get_verify_result(handshakes->guest) == X509_V_ERR_APPLICATION_VERIFICATION
                                 : server_wants_certificate(handshakes->server)) {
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
        tls_report_hang_up(connection);
    }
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
 * TLS that is not HTTP is best relayed, as it often has a CA of its own or client certificates. The hello proves
 * nothing, since a guest can offer no HTTP and then speak it, so the server must decline an offer of HTTP. A few HTTP
 * servers ignore ALPN, so the port must not be 443 or 8443, and with secrets must be another protocol's known port.
 */
static bool may_relay(const struct handshakes *handshakes)
{
    const struct connection *connection = handshakes->connection;
    uint16_t port = connection->destination.at.port;

    if (handshakes->guest_offers_http || decision_needs_http(connection->decision) ||
        connection->gateway->spec.policy.limits_pushes)
        return false;
    return connection->gateway->spec.policy.has_had_secret ? is_port_of_other_tls(port) : port != 443 && port != 8443;
}

/* Whether the server's handshake, finished or failed, shows that it is not HTTP. A mere close shows nothing. */
static bool is_other_protocol(const struct handshakes *handshakes, int status)
{
    return may_relay(handshakes) && !handshakes->guest && (status == SSL_ERROR_NONE || status == SSL_ERROR_SSL) &&
           !span_starts(chosen_protocol(handshakes->server), "http/");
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
        const struct engine *engine = protocol_choose_engine(protocol_by_alpn(chosen_protocol(ssl)), connection);
        SSL *guest = TAKE(handshakes->guest), *server = TAKE(handshakes->server);

        session_start(handshakes_end(handshakes), guest, server, engine ? engine : &unknown_engine);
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

struct name tls_host_of(const struct destination *destination)
{
    struct name host = destination->name;

    if (!host.text[0])
        span_copy(span_of(address_text(&destination->at.address).text), host.text, sizeof(host.text));
    return host;
}

void tls_terminate(struct connection *connection, const struct hello *hello)
{
    struct handshakes *handshakes = calloc(1, sizeof(*handshakes));
    AUTO_BUF struct buf protocols = { 0 };

    if (!handshakes) {
        connection_abandon(connection);
        return;
    }
    handshakes->connection = connection;
    handshakes->host = tls_host_of(&connection->destination);
    handshakes->guest_offers_http = hello->offers_http1 || hello->offers_http2;
    list_protocols(handshakes, hello, &protocols);
    handshakes->deadline = evtimer_new(connection->gateway->base, on_deadline, handshakes);
    handshakes->server =
        tls_toward_server(connection->gateway->tls, connection->server_fd, handshakes->host.text, buf_span(&protocols));
    if (!handshakes->deadline || !handshakes->server || protocols.failed) {
        connection_abandon(handshakes_end(handshakes));
        return;
    }
    /* Have OpenSSL wipe what it decrypts from the server, the only plaintext with secrets that it leaves behind. */
    if (connection->gateway->scrubber)
        SSL_set_options(handshakes->server, SSL_OP_CLEANSE_PLAINTEXT);
    event_add_ms(handshakes->deadline, LIMIT_HANDSHAKE_MS);
    advance(-1, 0, handshakes);
}
