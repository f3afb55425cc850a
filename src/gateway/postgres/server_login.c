#include "gateway/postgres/server_login.h"

#include "base/encoding.h"
#include "gateway/postgres/guest_tls.h"
#include "gateway/postgres/results.h"
#include "gateway/tls/tls.h"

#define MD5_BYTES 16
#define MD5_SALT_BYTES 4

void server_login_free(struct server_login *server)
{
    salting_free(&server->salting);
}

static enum postgres_progress move_to(struct server_login *server, enum server_login_stage stage)
{
    server->stage = stage;
    return POSTGRES_MOVED;
}

static enum postgres_progress fail_for_memory(struct postgres_login *login)
{
    session_fail(login->session);
    return POSTGRES_ENDED;
}

static bool is_to_host(const struct postgres_login *login)
{
    return login->session->connection->destination.to_host;
}

static bool is_verified(const SSL *ssl)
{
    return ssl && SSL_get0_peer_certificate(ssl) && SSL_get_verify_result(ssl) == X509_V_OK;
}

/* The server on such a port is the guest, which could try passwords against SCRAM's proof at its leisure. */
static bool is_published(const struct connection *connection)
{
    const struct spec *spec = &connection->gateway->spec;

    FOR_EACH (const struct spec_port, port, spec->ports, spec->port_count)
        if (connection->destination.to_host && port->host.port == connection->destination.at.port)
            return true;
    return false;
}

void server_login_ask_tls(struct postgres_login *login, struct server_login *server)
{
    if (server->stage != SERVER_LOGIN_FRESH)
        return;
    buf_add(&login->session->server.out, SPAN(STARTUP_TLS_REQUEST));
    server->stage = SERVER_LOGIN_ASKED_TLS;
}

/* On the host's loopback the guest chooses, as it would without hushbox, unless the secret asks for TLS. */
static enum postgres_progress begin(struct postgres_login *login, struct server_login *server)
{
    if (is_to_host(login) && !login->needs_tls && !login->session->guest.ssl)
        return move_to(server, SERVER_LOGIN_SECURED);
    server_login_ask_tls(login, server);
    return POSTGRES_MOVED;
}

static enum postgres_progress take_tls_answer(struct postgres_login *login, struct server_login *server)
{
    const struct connection *connection = login->session->connection;
    struct link *link = &login->session->server;
    struct span answer = buf_span(&link->in);

    if (answer.len == 0)
        return POSTGRES_WAITS;
    /* Bytes after the answer came in the clear, and would be taken for the verified server's. */
    if (!span_among(answer, "S N"))
        return postgres_fail(login, "it does not answer a request for TLS as Postgres does; check the port");

    bool has_tls = span_is(answer, "S");
    buf_clear(&link->in);
    if (!has_tls && is_to_host(login) && !login->needs_tls)
        return move_to(server, SERVER_LOGIN_SECURED);
    if (!has_tls && is_to_host(login))
        return postgres_fail(login, "it offers no TLS, which %s asks for", connection->secret_name);
    if (!has_tls)
        return postgres_fail(login, "it offers no TLS, so it cannot prove who it is, and nothing was sent; turn its "
                                    "ssl on, or reach it through a tunnel on host:PORT");

    SSL *ssl = tls_toward_server(connection->gateway->tls, link->fd, tls_host_of(&connection->destination).text,
                                 SPAN(POSTGRES_ALPN));
    if (!ssl)
        return fail_for_memory(login);
    /* The certificate is still checked, and is_verified() has the result. */
    if (is_to_host(login))
        SSL_set_verify(ssl, SSL_VERIFY_NONE, NULL);
    SSL_set_options(ssl, SSL_OP_CLEANSE_PLAINTEXT);
    link_start_tls(link, ssl);
    return move_to(server, SERVER_LOGIN_IN_HANDSHAKE);
}

static enum postgres_progress await_handshake(struct postgres_login *login, struct server_login *server)
{
    const struct link *link = &login->session->server;
    long verdict = SSL_get_verify_result(link->ssl);

    if (SSL_is_init_finished(link->ssl) && (is_to_host(login) || is_verified(link->ssl)))
        return move_to(server, SERVER_LOGIN_SECURED);
    if (!link->input_end)
        return POSTGRES_WAITS;
    if (verdict == X509_V_OK || is_to_host(login))
        return postgres_fail(login,
                             "TLS with it failed; it needs TLS 1.2 or later, and must need no client certificate");
    return postgres_fail(login,
                         "its certificate is not trusted (%s), so nothing was sent; for a private CA, add "
                         "--upstream-ca FILE",
                         X509_verify_cert_error_string(verdict));
}

static enum postgres_progress send_packet(struct postgres_login *login, struct server_login *server)
{
    const struct connection *connection = login->session->connection;

    if (connection->secret_name && is_published(connection))
        return postgres_refuse(login, connection->secret_name,
                               "that port is published from the guest itself; give --publish another");
    if (login->startup.kind == STARTUP_LOGIN && !postgres_admit(login))
        return POSTGRES_ENDED;
    buf_add(&login->session->server.out, buf_span(&login->packet));
    return login->startup.kind == STARTUP_CANCEL ? POSTGRES_DONE : move_to(server, SERVER_LOGIN_AWAITS_REQUEST);
}

static enum postgres_progress fail_unbound(struct postgres_login *login)
{
    return postgres_fail(login, "it offers no channel binding, which %s asks for",
                         login->session->connection->secret_name);
}

static bool offers(struct span mechanisms, const char *wanted)
{
    FOR_EACH_PART (mechanism, mechanisms, '\0')
        if (span_is(mechanism, wanted))
            return true;
    return false;
}

static enum postgres_progress begin_scram(struct postgres_login *login, struct server_login *server,
                                          struct span mechanisms)
{
    struct link *link = &login->session->server;
    AUTO_BUF struct buf binding = { 0 };
    AUTO_BUF struct buf nonce = { 0 };
    AUTO_BUF struct buf hello = { 0 };
    AUTO_BUF struct buf body = { 0 };

    postgres_add_binding(&binding, link->ssl ? SSL_get0_peer_certificate(link->ssl) : NULL);

    bool is_bound = buf_len(&binding) && offers(mechanisms, SCRAM_BOUND);
    if (!is_bound && login->needs_binding)
        return fail_unbound(login);
    if (!is_bound && !offers(mechanisms, SCRAM_PLAIN))
        return postgres_fail(login, "it takes no password for this login; allow scram-sha-256 in its pg_hba.conf");
    scram_free(&login->scram);
    postgres_add_nonce(&nonce);
    scram_write_hello(&login->scram, buf_span(&nonce), buf_span(&binding), is_bound, &hello);
    buf_add(&body, is_bound ? SPAN(SCRAM_BOUND "\0") : SPAN(SCRAM_PLAIN "\0"));
    wire_put_blob(&body, buf_span(&hello));
    body.failed |= binding.failed || nonce.failed || hello.failed;
    postgres_add_message(&link->out, 'p', &body);
    return move_to(server, SERVER_LOGIN_AWAITS_CHALLENGE);
}

/* Replaces the text with the hex digits of the MD5 of it and `salt`. */
static void hash_md5(struct buf *text, struct span salt)
{
    unsigned char digest[MD5_BYTES] = { 0 };
    char digits[2 * MD5_BYTES + 1];

    buf_add(text, salt);
    text->failed |= !EVP_Digest(buf_string(text), buf_len(text), digest, NULL, EVP_md5(), NULL);
    hex_encode(digits, span_make(digest, sizeof(digest)));
    buf_clear(text);
    buf_add_string(text, digits);
    explicit_bzero(digest, sizeof(digest));
    explicit_bzero(digits, sizeof(digits));
}

/* Unlike SCRAM, these two give the password away. Any local user can listen on a free port, so host:PORT is no proof.
 */
static enum postgres_progress send_password(struct postgres_login *login, struct server_login *server, bool as_md5,
                                            struct span salt)
{
    struct link *link = &login->session->server;
    AUTO_BUF struct buf password = { 0 };
    AUTO_BUF struct buf body = { 0 };

    if (login->session->connection->secret_name && !is_verified(link->ssl))
        return postgres_fail(login,
                             "it asks for the password %s, and has not proved who it is, so that was not sent; have "
                             "it use scram-sha-256, or TLS with a certificate for localhost that --upstream-ca trusts",
                             as_md5 ? "in MD5" : "in the clear");
    buf_add(&password, buf_span(&login->password));
    if (as_md5) {
        hash_md5(&password, login->startup.user);
        hash_md5(&password, salt);
    }
    buf_printf(&body, "%s%s%c", as_md5 ? "md5" : "", buf_string(&password), 0);
    body.failed |= password.failed;
    postgres_add_message(&link->out, 'p', &body);
    return move_to(server, SERVER_LOGIN_AWAITS_OK);
}

static enum postgres_progress let_guest_in(struct postgres_login *login)
{
    postgres_add_request(&login->session->guest.out, POSTGRES_AUTH_OK, NULL);
    return POSTGRES_DONE;
}

static enum postgres_progress take_first_request(struct postgres_login *login, struct server_login *server,
                                                 uint32_t request, struct span data)
{
    if (request == POSTGRES_AUTH_SASL)
        return begin_scram(login, server, data);
    if (login->needs_binding)
        return fail_unbound(login);
    if (request == POSTGRES_AUTH_OK)
        return let_guest_in(login);
    if (request == POSTGRES_AUTH_CLEARTEXT || (request == POSTGRES_AUTH_MD5 && data.len == MD5_SALT_BYTES))
        return send_password(login, server, request == POSTGRES_AUTH_MD5, data);
    return postgres_fail(login, "it takes no password for this login; allow scram-sha-256 in its pg_hba.conf");
}

static enum postgres_progress take_challenge(struct postgres_login *login, struct server_login *server,
                                             struct span challenge)
{
    const struct scram *scram = &login->scram;
    const char *fault = scram_read_challenge(&login->scram, challenge);

    if (fault)
        return postgres_fail(login, "%s", fault);
    if (salting_begin(&server->salting, buf_span(&login->password), buf_span(&scram->salt), scram->iterations) < 0)
        return fail_for_memory(login);
    return move_to(server, SERVER_LOGIN_SALTING);
}

static enum postgres_progress make_proof(struct postgres_login *login, struct server_login *server)
{
    AUTO_BUF struct buf proof = { 0 };
    int r = salting_advance(&server->salting);

    if (r <= 0)
        return r < 0 ? fail_for_memory(login) : POSTGRES_MOVED;
    scram_write_proof(&login->scram, server->salting.key, &proof);
    salting_free(&server->salting);
    postgres_add_message(&login->session->server.out, 'p', &proof);
    return move_to(server, SERVER_LOGIN_AWAITS_SIGNATURE);
}

static enum postgres_progress take_request(struct postgres_login *login, struct server_login *server, struct span body)
{
    struct reader reader = reader_of(body);
    uint32_t request = wire_get_u32(&reader);

    if (reader.failed)
        return postgres_fail(login, "it does not answer a login as Postgres does; check the port");
    if (server->stage == SERVER_LOGIN_AWAITS_REQUEST)
        return take_first_request(login, server, request, reader.rest);
    if (server->stage == SERVER_LOGIN_AWAITS_CHALLENGE && request == POSTGRES_AUTH_SASL_CONTINUE)
        return take_challenge(login, server, reader.rest);
    if (server->stage == SERVER_LOGIN_AWAITS_SIGNATURE && request == POSTGRES_AUTH_SASL_FINAL &&
        scram_is_signed(&login->scram, reader.rest))
        return move_to(server, SERVER_LOGIN_AWAITS_OK);
    if (server->stage == SERVER_LOGIN_AWAITS_OK && request == POSTGRES_AUTH_OK)
        return let_guest_in(login);
    return postgres_fail(login, server->stage == SERVER_LOGIN_AWAITS_OK
                                    ? "it asks for more than a password; allow scram-sha-256 in its pg_hba.conf"
                                    : "it did not prove that it knows the password, so it may not be the real server");
}

/* The guest gets errors, notices, and the versions of the protocol that the server has. */
static enum postgres_progress pass_on(struct postgres_login *login, struct postgres_message *message)
{
    struct session *session = login->session;
    AUTO(results_free) struct results results = { 0 };

    results_scrub(&results, session->connection->gateway->scrubber, &message->whole, &session->guest.out);
    if (message->type != 'E')
        return POSTGRES_MOVED;
    session_end(session, LINK_CLOSED);
    return POSTGRES_ENDED;
}

static enum postgres_progress take_message(struct postgres_login *login, struct server_login *server)
{
    struct postgres_message message;
    int r = link_is_full(&login->session->guest) ? 0 : postgres_take_message(&login->session->server.in, &message);

    if (r == 0)
        return POSTGRES_WAITS;
    if (r < 0 || !ascii_in(message.type, "RENv"))
        return postgres_fail(login, "it does not answer a login as Postgres does; check the port");
    return message.type == 'R' ? take_request(login, server, message.body) : pass_on(login, &message);
}

static enum postgres_progress advance(struct postgres_login *login, struct server_login *server)
{
    switch (server->stage) {
    case SERVER_LOGIN_FRESH:
        return begin(login, server);
    case SERVER_LOGIN_ASKED_TLS:
        return take_tls_answer(login, server);
    case SERVER_LOGIN_IN_HANDSHAKE:
        return await_handshake(login, server);
    case SERVER_LOGIN_SECURED:
        return send_packet(login, server);
    case SERVER_LOGIN_SALTING:
        return make_proof(login, server);
    default:
        return take_message(login, server);
    }
}

enum postgres_progress server_login_step(struct postgres_login *login, struct server_login *server)
{
    enum postgres_progress progress = login->password.failed ? fail_for_memory(login) : advance(login, server);

    if (progress == POSTGRES_WAITS && login->session->server.input_end)
        return postgres_fail(login, "it closed the connection during the login; see its log");
    return progress;
}
