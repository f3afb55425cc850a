#include "gateway/postgres/engine.h"

#include "gateway/postgres/guest_login.h"
#include "gateway/postgres/guest_tls.h"
#include "gateway/postgres/results.h"
#include "gateway/postgres/server_login.h"
#include "gateway/postgres/targets.h"
#include "gateway/report.h"

enum postgres_phase {
    PHASE_OPENING,
    PHASE_GUEST_LOGIN,
    PHASE_SERVER_LOGIN,
    PHASE_CANCELLED,
    PHASE_RELAY,
};

struct postgres {
    struct postgres_login login;
    enum postgres_phase phase;
    bool has_asked_tls, has_asked_gss;
    enum guest_login_stage guest;
    struct server_login server;
    struct event *deadline;
    struct results results;
};

static void forget_login(struct postgres *postgres)
{
    event_drop(&postgres->deadline);
    buf_free(&postgres->login.packet);
    buf_free(&postgres->login.password);
    scram_free(&postgres->login.scram);
    server_login_free(&postgres->server);
}

/* The answer is one byte in the clear, which must be gone before a handshake begins. An idle socket has room for it. */
static enum postgres_progress answer(struct postgres *postgres, bool with_tls)
{
    struct session *session = postgres->login.session;
    SSL *ssl = with_tls ? postgres_tls_toward_guest(session->connection) : NULL;

    buf_clear(&session->guest.in);
    if (ssl)
        link_start_tls(&session->guest, ssl);
    if (with_tls && !ssl)
        session_fail(session);
    else if (send(session->guest.fd, with_tls ? "S" : "N", 1, MSG_NOSIGNAL) != 1)
        session_end(session, LINK_RESET);
    return session->is_ending ? POSTGRES_ENDED : POSTGRES_MOVED;
}

static enum postgres_progress take_request(struct postgres *postgres, const struct startup *request)
{
    struct session *session = postgres->login.session;
    bool asks_tls = request->kind == STARTUP_ASKS_TLS;
    bool *has_asked = asks_tls ? &postgres->has_asked_tls : &postgres->has_asked_gss;

    /* Bytes after the request came in the clear, and would be taken for part of the TLS session. */
    if (*has_asked || session->guest.ssl || buf_len(&session->guest.in) != request->packet.len)
        return postgres_refuse(&postgres->login, NULL,
                               "it asked for encryption twice, or did not wait for the answer to that");
    /* A server on the host may have no TLS. Then the guest has none either, and is not told that it does. */
    if (asks_tls && session->connection->destination.to_host) {
        server_login_ask_tls(&postgres->login, &postgres->server);
        if (buf_len(&session->server.in) == 0 && !session->server.input_end)
            return POSTGRES_WAITS;
    }
    *has_asked = true;
    return answer(postgres, asks_tls && !(session->connection->destination.to_host &&
                                          span_is(buf_span(&session->server.in), "N")));
}

/* A cancel request proves nothing, so only its TLS can say which of an address's names it is for. */
static void name_cancelled_server(struct session *session)
{
    struct connection *connection = session->connection;
    struct name name = postgres_server_name(session->guest.ssl);
    struct destination named;

    if (postgres_binds_any(connection, &name, &named) || postgres_find_named(connection, &name, &named))
        connection->destination = named;
}

static enum postgres_progress open_step(struct postgres *postgres)
{
    struct postgres_login *login = &postgres->login;
    struct link *guest = &login->session->guest;
    struct startup startup = startup_parse(buf_span(&guest->in));

    if (startup.kind == STARTUP_UNFINISHED)
        return POSTGRES_WAITS;
    if (startup.kind == STARTUP_MALFORMED)
        return postgres_refuse(login, NULL, startup.fault);
    if (startup.kind == STARTUP_ASKS_TLS || startup.kind == STARTUP_ASKS_GSS)
        return take_request(postgres, &startup);
    buf_add(&login->packet, startup.packet);
    buf_consume(&guest->in, startup.packet.len);
    if (login->packet.failed) {
        session_fail(login->session);
        return POSTGRES_ENDED;
    }
    login->startup = startup_parse(buf_span(&login->packet));
    if (startup.kind == STARTUP_CANCEL)
        name_cancelled_server(login->session);
    return POSTGRES_DONE;
}

/* A client waits for the server to close, to know that its request has been seen. Nothing else passes. */
static enum postgres_progress await_close(struct session *session)
{
    buf_clear(&session->guest.in);
    buf_clear(&session->server.in);
    if (!session->server.input_end)
        return POSTGRES_WAITS;
    session_end(session, LINK_CLOSED);
    return POSTGRES_ENDED;
}

static void notice_hang_up(const struct postgres *postgres)
{
    const struct session *session = postgres->login.session;

    if (postgres->has_asked_tls && session->guest.ssl && !SSL_is_init_finished(session->guest.ssl) &&
        !session->connection->is_cut)
        report_connection_failure(session->connection, "the client gave up on TLS, as one does that does not trust the "
                                                       "sandbox's CA; set its sslrootcert to $SSL_CERT_FILE");
}

static bool log_in(struct postgres *postgres)
{
    struct postgres_login *login = &postgres->login;
    struct session *session = login->session;
    enum postgres_progress progress = postgres->phase == PHASE_OPENING       ? open_step(postgres)
                                      : postgres->phase == PHASE_GUEST_LOGIN ? guest_login_step(login, &postgres->guest)
                                      : postgres->phase == PHASE_SERVER_LOGIN
                                          ? server_login_step(login, &postgres->server)
                                          : await_close(session);
    bool cancels = login->startup.kind == STARTUP_CANCEL;

    if (progress == POSTGRES_WAITS && session->guest.input_end && !cancels) {
        notice_hang_up(postgres);
        session_end(session, LINK_CLOSED);
        return true;
    }
    if (progress != POSTGRES_DONE)
        return progress != POSTGRES_WAITS;
    if (postgres->phase == PHASE_SERVER_LOGIN)
        postgres->phase = cancels ? PHASE_CANCELLED : PHASE_RELAY;
    else
        postgres->phase = cancels || postgres->phase == PHASE_GUEST_LOGIN ? PHASE_SERVER_LOGIN : PHASE_GUEST_LOGIN;
    if (postgres->phase == PHASE_RELAY)
        forget_login(postgres);
    return true;
}

static bool relay_up(struct link *guest, struct link *server)
{
    size_t len = link_is_full(server) ? 0 : buf_len(&guest->in);

    if (len) {
        buf_add(&server->out, buf_span(&guest->in));
        buf_consume(&guest->in, len);
    }
    if (!link_is_drained(guest) || server->output_end)
        return len;
    server->output_end = guest->input_end;
    return true;
}

static bool relay(struct postgres *postgres)
{
    struct session *session = postgres->login.session;
    struct link *guest = &session->guest, *server = &session->server;
    bool moved = relay_up(guest, server);

    if (server->output_end == LINK_RESET) {
        session_end(session, LINK_RESET);
        return true;
    }
    if (link_is_full(guest))
        return moved;

    struct span rest = buf_span(&server->in);
    if (!results_scrub(&postgres->results, session->connection->gateway->scrubber, &rest, &guest->out)) {
        report_connection_failure(session->connection, "it sent a message that is not Postgres's, so it was cut");
        session_end(session, LINK_RESET);
        return true;
    }
    moved |= rest.len != buf_len(&server->in);
    buf_consume(&server->in, buf_len(&server->in) - rest.len);
    /* What the scrubber still holds may be the start of a value, and is dropped. */
    if (server->input_end)
        session_end(session, server->input_end);
    return moved || session->is_ending;
}

static bool step(void *state)
{
    struct postgres *postgres = state;

    return postgres->phase == PHASE_RELAY ? relay(postgres) : log_in(postgres);
}

static void on_deadline(evutil_socket_t fd, short what, void *context)
{
    struct postgres *postgres = context;
    struct session *session = postgres->login.session;

    (void)fd, (void)what;
    if (session->is_ending)
        return;
    postgres_fail(&postgres->login, "the Postgres login took more than %d s", LIMIT_HANDSHAKE_MS / 1000);
    event_active(session->again, EV_TIMEOUT, 0);
}

static void postgres_free(void *state)
{
    struct postgres *postgres = state;

    forget_login(postgres);
    results_free(&postgres->results);
    free(TAKE(postgres->login.session->connection->secret_name));
    free(postgres);
}

static void *start(struct session *session)
{
    AUTO_FREE struct postgres *postgres = calloc(1, sizeof(*postgres));

    if (!postgres || !(postgres->deadline = evtimer_new(session->connection->gateway->base, on_deadline, postgres)))
        return NULL;
    postgres->login.session = session;
    event_add_ms(postgres->deadline, LIMIT_HANDSHAKE_MS);
    return TAKE(postgres);
}

const struct engine postgres_engine = { start, step, postgres_free };
