#include "gateway/http/session.h"

#include "base/clock.h"
#include "gateway/report.h"
#include "gateway/tls/terminate.h"

#define ROUNDS_PER_TURN 16
/* Closing on unread bytes would reset the connection, and the guest could lose our last words. */
#define LINGER_MS 5000
#define REFUSAL_MAX_MS 2000

static void session_free(struct session *session, bool reset)
{
    if (session->state)
        session->engine->free(session->state);
    link_free(&session->guest);
    link_free(&session->server);
    event_drop(&session->deadline);
    event_drop(&session->again);
    connection_close(session->connection, reset);
    free(session);
}

void session_end(struct session *session, enum link_end how)
{
    session->is_ending = true;
    if (!session->guest.output_end)
        session->guest.output_end = how;
    if (!session->server.output_end)
        session->server.output_end = how;
}

void session_fail(struct session *session)
{
    if (!session->has_failed)
        report_no_memory(session->connection->gateway);
    session->has_failed = session->is_ending = true;
    session->guest.output_end = session->server.output_end = LINK_RESET;
}

void session_resume(struct session *session, struct exchange *exchange, bool of_response)
{
    if (session->is_ending)
        return;
    session->engine->resume(exchange, of_response);
    event_active(session->again, EV_TIMEOUT, 0);
}

/* Some clients check the certificate only after the handshake, and then hang up without a word. */
static void notice_silent_refusal(struct session *session)
{
    struct connection *connection = session->connection;

    connection->has_been_used |= buf_len(&session->guest.in) != 0;
    if (connection->has_been_used || !session->guest.ssl || !session->guest.input_end || session->is_ending)
        return;
    if (!session->server.input_end && clock_now_ms() < session->started_ms + REFUSAL_MAX_MS)
        terminate_report_hang_up(connection);
}

/* Both return whether anything moved. */

static bool take_in(struct session *session)
{
    bool moved = link_read(&session->guest);

    notice_silent_refusal(session);
    if (session->is_ending) {
        buf_clear(&session->guest.in);
    } else {
        moved |= link_read(&session->server);
        session->guest.writes_bulk = session->server.reads_bulk;
        session->server.writes_bulk = session->guest.reads_bulk;
        moved |= session->engine->step(session->state);
    }
    if (link_has_failed(&session->guest) || link_has_failed(&session->server))
        session_fail(session);
    return moved;
}

static bool give_out(struct session *session)
{
    struct connection *connection = session->connection;
    bool moved = link_write(&session->server, &connection->sent_bytes);

    moved |= link_write(&session->guest, &connection->received_bytes);
    return moved;
}

static bool run_round(struct session *session)
{
    bool moved = take_in(session);

    moved |= give_out(session);
    return moved || link_may_read(&session->guest) || (!session->is_ending && link_may_read(&session->server));
}

static void set_deadline(struct session *session)
{
    if (session->is_ending && session->guest.output_is_over && buf_len(&session->server.out) == 0) {
        if (!session->is_lingering)
            event_add_ms(session->deadline, LINGER_MS);
        session->is_lingering = true;
    } else if (session->is_ending || session->guest.input_end || session->server.input_end) {
        event_add_ms(session->deadline, LIMIT_HALF_CLOSED_IDLE_MS);
    } else if (session->is_in_head && !session->was_in_head) {
        event_add_ms(session->deadline, LIMIT_HEAD_MS);
    } else if (!session->is_in_head && session->was_in_head) {
        event_del(session->deadline);
    }
    session->was_in_head = session->is_in_head;
}

/* It takes a search of the streams, so it waits until the guest has no more to send. */
static size_t count_held(const struct session *session)
{
    size_t bytes = buf_len(&session->server.out);

    if (session->is_ending || session->server.output_end)
        return bytes;
    if (session->guest.input_end && session->engine->count_held)
        bytes += session->engine->count_held(session->state);
    return bytes + buf_len(&session->guest.in);
}

static void pump(evutil_socket_t fd, short what, void *context)
{
    struct session *session = context;
    struct link *guest = &session->guest, *server = &session->server;
    bool moved = true;

    (void)fd, (void)what;
    give_out(session);
    for (int round = 0; moved && round < ROUNDS_PER_TURN; round++)
        moved = run_round(session);

    bool is_delivered = buf_len(&server->out) == 0 && (session->is_ending || server->output_end);
    size_t held_bytes = session->connection->held_bytes = count_held(session);
    if (is_delivered)
        connection_mark_delivered(session->connection);
    /* What a guest sent before it went is still passed on. */
    if (!session->is_ending && !moved && guest->is_deaf && guest->input_end && held_bytes == 0) {
        session_free(session, true);
        return;
    }
    bool resets_live_guest = guest->output_end == LINK_RESET && guest->input_end != LINK_RESET;
    if (session->is_ending && guest->output_is_over && (resets_live_guest || (guest->input_end && is_delivered))) {
        session_free(session, guest->output_end == LINK_RESET);
        return;
    }
    if (moved)
        event_add_ms(session->again, 0);
    link_watch(guest);
    link_watch(server);
    if (session->is_ending)
        event_del(server->readable);
    set_deadline(session);
}

/* Writing waits until every ready connection has been read, so that a peer is woken once for many messages. */
static void on_ready(evutil_socket_t fd, short what, void *context)
{
    struct session *session = context;

    link_notice(fd == session->guest.fd ? &session->guest : &session->server, what);
    take_in(session);
    event_active(session->again, EV_TIMEOUT, 0);
}

static void on_deadline(evutil_socket_t fd, short what, void *context)
{
    struct session *session = context;

    (void)fd, (void)what;
    if (session->is_in_head && !session->is_ending)
        report_limit(session->connection->gateway, "closed a connection: a request's headers took more than %d s",
                     LIMIT_HEAD_MS / 1000);
    session_free(session, !session->is_lingering);
}

void session_start(struct connection *connection, SSL *guest, SSL *server, const struct engine *engine)
{
    struct event_base *base = connection->gateway->base;
    struct session *session = calloc(1, sizeof(*session));

    if (!session) {
        SSL_free(guest);
        SSL_free(server);
        connection_abandon(connection);
        return;
    }
    session->connection = connection;
    connection->is_read = true;
    session->engine = engine;
    session->started_ms = clock_now_ms();
    session->deadline = evtimer_new(base, on_deadline, session);
    session->again = evtimer_new(base, pump, session);

    bool has_links = link_init(&session->guest, base, connection->guest_fd, guest, on_ready, session);
    has_links &= link_init(&session->server, base, connection->server_fd, server, on_ready, session);
    /* Where responses are scrubbed, the search sets the pace, and larger buffers would only hold values for longer. */
    session->guest.may_read_bulk = session->server.may_read_bulk = !connection->gateway->scrubber;
    if (has_links && session->deadline && session->again && (session->state = session->engine->start(session))) {
        pump(-1, 0, session);
        return;
    }
    session_fail(session);
    session_free(session, true);
}
