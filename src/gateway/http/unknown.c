/*
 * The engine for a terminated connection whose TLS handshakes named no protocol. If the first bytes are of a protocol
 * that has an engine, that engine takes over. Otherwise the bytes are relayed, unless a side turns out to speak HTTP
 * after all.
 */
#include "gateway/http/session.h"
#include "gateway/protocol.h"
#include "gateway/push_watch.h"
#include "gateway/report.h"

struct unknown {
    struct session *session;
    bool relays, has_heard_server;
    struct first_line first_line; /* the guest's */
};

static bool hand_over(struct session *session, const struct engine *engine)
{
    void *state = engine->start(session);

    if (!state) {
        session_fail(session);
        return true;
    }
    session->engine->free(session->state);
    session->engine = engine;
    session->state = state;
    return true;
}

static bool decide(struct unknown *unknown)
{
    struct session *session = unknown->session;
    struct connection *connection = session->connection;
    struct hello hello;
    const struct protocol *sniffed = protocol_table[sniff(buf_span(&session->guest.in), false, &hello)];
    /* Use the connection's current decision, as an update may have come since the handshakes. */
    const struct engine *engine =
        protocol_choose_engine(sniffed ? sniffed : protocol_by_greeting(buf_span(&session->server.in)), connection);

    if (engine)
        return hand_over(session, engine);
    if (!sniffed && !buf_len(&session->server.in) && !session->guest.input_end && !session->server.input_end)
        return false;
    connection->is_read = false;
    connection->is_not_http = unknown->relays = true;
    return true;
}

static bool relay(struct link *from, struct link *to)
{
    size_t len = link_is_full(to) ? 0 : buf_len(&from->in);

    buf_add(&to->out, span_head(buf_span(&from->in), len));
    buf_consume(&from->in, len);
    if (!link_is_drained(from) || to->output_end)
        return len;
    to->output_end = from->input_end;
    return true;
}

/* Reports why, if the connection must be cut. */
static bool must_be_read(struct unknown *unknown)
{
    const struct session *session = unknown->session;
    struct span answer = unknown->has_heard_server ? SPAN("") : buf_span(&session->server.in);

    unknown->has_heard_server |= answer.len != 0;
    /* sniff_first_line() gets bytes only when they are about to be relayed, and so only once. */
    if ((!link_is_full(&session->server) && sniff_first_line(&unknown->first_line, buf_span(&session->guest.in))) ||
        span_starts(answer, "HTTP/")) {
        report_connection_failure(session->connection, REASON_DISGUISED);
        return true;
    }
    return push_watch_refuses_guest(session->connection, &unknown->first_line, false) ||
           push_watch_refuses_server(session->connection, answer);
}

static bool step(void *state)
{
    struct unknown *unknown = state;
    struct session *session = unknown->session;
    struct link *guest = &session->guest, *server = &session->server;

    if (!unknown->relays)
        return decide(unknown);
    if (must_be_read(unknown)) {
        session_end(session, LINK_RESET);
        return true;
    }

    bool moved = relay(guest, server);
    moved |= relay(server, guest);
    if (guest->output_end == LINK_RESET || server->output_end == LINK_RESET)
        session_end(session, LINK_RESET);
    else if (guest->output_end && server->output_end)
        session_end(session, LINK_CLOSED);
    return moved || session->is_ending;
}

static void *start(struct session *session)
{
    struct unknown *unknown = calloc(1, sizeof(*unknown));

    if (unknown)
        unknown->session = session;
    return unknown;
}

const struct engine unknown_engine = { start, step, free };
