#include "gateway/http/session.h"

#include "base/clock.h"
#include "base/fd.h"
#include "gateway/report.h"
#include "gateway/tls/tls.h"

#include <netinet/tcp.h>
#include <openssl/err.h>

#define ROUNDS_PER_TURN 16
/* Closing on unread bytes would reset the connection, and the guest could lose the end of the response. */
#define LINGER_MS 5000
#define REFUSAL_MAX_MS 2000

#define RECORD_BYTES (16 * KIB)
#define READ_AHEAD_BYTES (48 * KIB)

#define BULK_AFTER_BYTES (4 * MIB)
#define BULK_MAX_LINKS 4

static size_t bulk_count;

/* Takes over `ssl`. */
static bool link_init(struct link *link, struct event_base *base, int fd, SSL *ssl, event_callback_fn on_ready,
                      void *context)
{
    /* `may_read` starts true, as OpenSSL may have buffered data that followed the handshake. */
    *link = (struct link){ .fd = fd, .ssl = ssl, .may_read = true };
    link->readable = event_new(base, fd, EV_READ | EV_PERSIST, on_ready, context);
    link->writable = event_new(base, fd, EV_WRITE | EV_PERSIST, on_ready, context);
    return link->readable && link->writable;
}

static void link_free(struct link *link)
{
    event_drop(&link->readable);
    event_drop(&link->writable);
    SSL_free(TAKE(link->ssl));
    bulk_count -= link->reads_bulk;
    buf_free(&link->in);
    buf_free(&link->out);
}

static bool wants_input(const struct link *link)
{
    return !link->input_end &&
           (link->is_starved ||
            buf_len(&link->in) < (link->reads_bulk ? LINK_BULK_BYTES - RECORD_BYTES : READ_AHEAD_BYTES));
}

/* Whether link_read() has work that no event may announce: TLS can hold bytes that have left the socket. */
static bool link_may_read(const struct link *link)
{
    return link->may_read && wants_input(link);
}

/*
 * Each read of a socket makes the kernel acknowledge, and perhaps wake the sender, so a large transfer is read in large
 * pieces. A buffer BIO does this, since OpenSSL's own read-ahead moves its whole buffer for each record.
 */
static void begin_bulk(struct link *link)
{
    BIO *socket = SSL_get_rbio(link->ssl), *buffer = BIO_new(BIO_f_buffer());

    if (!buffer || BIO_set_read_buffer_size(buffer, LINK_BULK_BYTES) <= 0 || !BIO_up_ref(socket)) {
        BIO_free(buffer);
        return;
    }
    SSL_set0_rbio(link->ssl, BIO_push(buffer, socket));
    SSL_set_read_ahead(link->ssl, 0);
    link->reads_bulk = true;
    bulk_count++;
}

static bool has_pending(const struct link *link)
{
    return link->ssl && (SSL_has_pending(link->ssl) || (link->reads_bulk && BIO_pending(SSL_get_rbio(link->ssl))));
}

static size_t read_tls(struct link *link, char *room)
{
    size_t len = 0;

    if (SSL_read_ex(link->ssl, room, RECORD_BYTES, &len))
        return len;
    switch (SSL_get_error(link->ssl, 0)) {
    case SSL_ERROR_WANT_READ:
        break;
    case SSL_ERROR_WANT_WRITE:
        link->is_write_blocked = true;
        break;
    case SSL_ERROR_ZERO_RETURN:
        link->input_end = BIO_eof(SSL_get_rbio(link->ssl)) ? LINK_DROPPED : LINK_CLOSED;
        break;
    default:
        link->input_end = LINK_RESET;
        link->is_deaf = true;
    }
    ERR_clear_error();
    return 0;
}

static size_t read_plain(struct link *link, char *room)
{
    ssize_t n = read(link->fd, room, RECORD_BYTES);

    if (n == 0 || (n < 0 && !errno_is_transient(errno)))
        link->input_end = n == 0 ? LINK_CLOSED : LINK_RESET;
    return (size_t)MAX(n, 0);
}

/* Returns whether anything changed. */
static bool link_read(struct link *link)
{
    bool changed = false;

    while (link_may_read(link)) {
        if (buf_len(&link->in) == 0)
            buf_clear(&link->in);

        char *room = buf_reserve(&link->in, RECORD_BYTES);
        if (!room) {
            link->input_end = LINK_RESET;
            return true;
        }
        size_t len = (link->ssl ? read_tls : read_plain)(link, room);
        buf_commit(&link->in, len);
        link->read_bytes += len;
        if (link->may_read_bulk && link->read_bytes > BULK_AFTER_BYTES && link->ssl && !link->reads_bulk &&
            bulk_count < BULK_MAX_LINKS)
            begin_bulk(link);
        if (link->was_reset && link->input_end && !(link->ssl && link->input_end == LINK_CLOSED))
            link->input_end = LINK_RESET;
        /* After a short read, trying again would mostly cost a system call for nothing. */
        link->may_read = len >= RECORD_BYTES / 2 || (len && has_pending(link));
        link->is_starved &= len == 0;
        changed |= len || link->input_end;
    }
    return changed;
}

static void note_write_failure(struct link *link, bool is_transient)
{
    link->is_write_blocked = is_transient;
    link->is_deaf |= !is_transient;
    link->was_reset |= !is_transient && errno == ECONNRESET;
    ERR_clear_error();
}

static size_t write_some(struct link *link)
{
    size_t len = 0;

    if (link->ssl) {
        if (!SSL_write_ex(link->ssl, buf_string(&link->out), buf_len(&link->out), &len))
            note_write_failure(link, SSL_get_error(link->ssl, 0) == SSL_ERROR_WANT_WRITE);
        return len;
    }
    ssize_t n = write(link->fd, buf_string(&link->out), buf_len(&link->out));
    if (n < 0)
        note_write_failure(link, errno_is_transient(errno));
    return (size_t)MAX(n, 0);
}

static void end_output(struct link *link)
{
    if (link->ssl && link->output_end == LINK_CLOSED && !link->is_deaf && SSL_shutdown(link->ssl) < 0)
        note_write_failure(link, SSL_get_error(link->ssl, -1) == SSL_ERROR_WANT_WRITE);
    if (link->is_write_blocked)
        return;
    if (link->output_end != LINK_RESET)
        shutdown(link->fd, SHUT_WR);
    link->output_is_over = true;
}

/* OpenSSL writes each record by itself. Corked, they cross the network stack together, and wake the peer once. */
static void cork(const struct link *link, int is_on)
{
    setsockopt(link->fd, IPPROTO_TCP, TCP_CORK, &is_on, sizeof(is_on));
}

/* Adds the bytes written to `*count`, and returns whether anything changed. */
static bool link_write(struct link *link, uint64_t *count)
{
    size_t before = buf_len(&link->out);
    bool has_many_records = link->ssl && before > RECORD_BYTES && !link->is_write_blocked;

    /* Part of a message is missing, so none of it may go out. */
    link->is_deaf |= link->out.failed;
    if (has_many_records)
        cork(link, true);
    while (buf_len(&link->out) && !link->is_write_blocked && !link->is_deaf && !link->output_is_over) {
        size_t len = write_some(link);

        buf_consume(&link->out, len);
        *count += len;
    }
    if (has_many_records)
        cork(link, false);
    if (link->is_deaf || link->output_is_over || buf_len(&link->out) == 0)
        buf_clear(&link->out);
    link->is_write_blocked &= !link->is_deaf;
    if (link->output_end && !link->output_is_over && buf_len(&link->out) == 0 && !link->is_write_blocked)
        end_output(link);
    return buf_len(&link->out) != before;
}

static void shrink(struct buf *buf, bool is_bulk)
{
    if (buf_len(buf) == 0 && buf->capacity > 4 * (is_bulk ? LINK_BULK_BYTES : LINK_FULL_BYTES))
        buf_free(buf);
}

/* Arms the events that would let the link make progress, and frees oversized buffers that are empty. */
static void link_watch(struct link *link)
{
    event_want(link->readable, wants_input(link));
    event_want(link->writable, link->is_write_blocked);
    shrink(&link->in, link->reads_bulk);
    shrink(&link->out, link->writes_bulk);
}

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
        tls_report_hang_up(connection);
}

/* take_in() and give_out() return whether anything moved. */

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
    if (session->guest.in.failed || session->guest.out.failed || session->server.in.failed ||
        session->server.out.failed)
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

/* The engine's count takes a search of its streams, so it is asked only once the guest has no more to send. */
static size_t count_held(const struct session *session)
{
    size_t bytes = buf_len(&session->server.out);

    if (session->is_ending || session->server.output_end)
        return bytes;
    if (session->guest.input_end && session->engine->count_held)
        bytes += session->engine->count_held(session->state);
    return bytes + buf_len(&session->guest.in);
}

static void run_turn(evutil_socket_t fd, short what, void *context)
{
    struct session *session = context;
    struct link *guest = &session->guest, *server = &session->server;
    bool moved = true;

    (void)fd, (void)what;
    give_out(session);
    for (int round = 0; moved && round < ROUNDS_PER_TURN; round++) {
        moved = take_in(session);
        moved |= give_out(session);
        moved = moved || link_may_read(guest) || (!session->is_ending && link_may_read(server));
    }

    bool is_delivered = buf_len(&server->out) == 0 && (session->is_ending || server->output_end);
    size_t held_bytes = session->connection->held_bytes = count_held(session);
    if (is_delivered)
        connection_mark_delivered(session->connection);
    /* The guest has gone. The session is freed only once all that the guest sent has been passed on. */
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
    struct link *link = fd == session->guest.fd ? &session->guest : &session->server;

    link->may_read = true; /* under TLS, a read may have been waiting to write */
    if (what & EV_WRITE)
        link->is_write_blocked = false;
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
    session->again = evtimer_new(base, run_turn, session);

    bool has_links = link_init(&session->guest, base, connection->guest_fd, guest, on_ready, session);
    has_links &= link_init(&session->server, base, connection->server_fd, server, on_ready, session);
    /* Where responses are scrubbed, the search sets the pace, and larger buffers would only hold values for longer. */
    session->guest.may_read_bulk = session->server.may_read_bulk = !connection->gateway->scrubber;
    if (has_links && session->deadline && session->again && (session->state = session->engine->start(session))) {
        run_turn(-1, 0, session);
        return;
    }
    session_fail(session);
    session_free(session, true);
}
