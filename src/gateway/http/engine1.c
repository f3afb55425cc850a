/* HTTP/1 through the gateway: one exchange at a time, so that a response always belongs to a known request. */
#include "gateway/dial.h"
#include "gateway/http/http1.h"
#include "gateway/http/request.h"
#include "gateway/misfit.h"
#include "gateway/report.h"

#define PIECES_PER_STEP 64

/* One body on its way from one link to the other, through its filter, in new framing. */
struct transfer {
    struct exchange *exchange;
    bool is_response;
    struct link *from;
    struct http1_body body;
    struct link *to;
    bool writes_chunks;

    bool filter_has_more;
    struct buf piece;
};

enum transfer_result {
    TRANSFER_WAITS,
    TRANSFER_MOVED,
    TRANSFER_DONE,
    TRANSFER_CUT,        /* the sender left before the end, or the session has failed */
    TRANSFER_UNREADABLE, /* its framing is broken */
    TRANSFER_REFUSED,    /* for the body's content; the refusal has been reported */
};

/* With a NULL `data`, the body has ended. */
static enum transfer_result run_filter(struct transfer *transfer, struct span *data)
{
    struct buf *out = &transfer->to->out;
    int r = exchange_pass_body(transfer->exchange, transfer->is_response, data,
                               transfer->writes_chunks ? &transfer->piece : out);

    if (r == -ENOMEM)
        session_fail(transfer->exchange->session);
    if (r < 0)
        return r == -ENOMEM ? TRANSFER_CUT : r == -EPERM ? TRANSFER_REFUSED : TRANSFER_UNREADABLE;
    transfer->filter_has_more = data && r;
    http1_write_chunk(out, buf_span(&transfer->piece));
    buf_clear(&transfer->piece);
    return data ? TRANSFER_MOVED : TRANSFER_DONE;
}

static enum transfer_result pass_data(struct transfer *transfer, struct span data)
{
    size_t offered = data.len;
    enum transfer_result result = run_filter(transfer, &data);

    if (result == TRANSFER_MOVED) {
        transfer->body.left -= offered - data.len;
        buf_consume(&transfer->from->in, offered - data.len);
    }
    return result;
}

static enum transfer_result finish(struct transfer *transfer, const struct http_head *trailers)
{
    enum transfer_result result = run_filter(transfer, NULL);

    if (result == TRANSFER_DONE && transfer->writes_chunks) {
        buf_add(&transfer->to->out, SPAN("0\r\n"));
        if (trailers)
            http1_write_fields(&transfer->to->out, trailers);
        buf_add(&transfer->to->out, SPAN("\r\n"));
    }
    return result;
}

static enum transfer_result await_input(struct transfer *transfer)
{
    enum link_end end = transfer->from->input_end;

    transfer->from->is_starved = true;
    if (end == LINK_OPEN)
        return TRANSFER_WAITS;
    return transfer->body.kind == BODY_UNTIL_CLOSE && end != LINK_RESET ? finish(transfer, NULL) : TRANSFER_CUT;
}

static enum transfer_result pass_trailers(struct transfer *transfer)
{
    AUTO_HEAD struct http_head trailers;
    ssize_t len = http1_parse_trailers(buf_span(&transfer->from->in), &trailers);

    if (len <= 0)
        return len < 0 ? TRANSFER_UNREADABLE : await_input(transfer);
    buf_consume(&transfer->from->in, (size_t)len);
    exchange_take_trailers(transfer->exchange, &trailers, transfer->is_response);
    return finish(transfer, &trailers);
}

static enum transfer_result pass_piece(struct transfer *transfer)
{
    struct buf *in = &transfer->from->in;
    struct span rest = buf_span(in);

    if (transfer->filter_has_more)
        return pass_data(transfer, SPAN(""));

    enum body_next next = http1_body_next(&transfer->body, &rest);
    buf_consume(in, buf_len(in) - rest.len);
    switch (next) {
    case BODY_DATA:
        return pass_data(transfer, span_head(rest, transfer->body.left));
    case BODY_NEEDS_MORE:
        return await_input(transfer);
    case BODY_TRAILERS:
        return exchange_wants_body(transfer->exchange, transfer->is_response) ? finish(transfer, NULL)
                                                                              : pass_trailers(transfer);
    case BODY_END:
        return finish(transfer, NULL);
    default:
        return TRANSFER_UNREADABLE;
    }
}

/*
 * Does a bounded amount of work. While the exchange holds the body, TRANSFER_DONE means that the body is whole; after
 * exchange_release(), the transfer continues, and passes on the trailers.
 */
static enum transfer_result transfer_step(struct transfer *transfer)
{
    int count = 0;

    for (; count < PIECES_PER_STEP && !link_is_full(transfer->to); count++) {
        enum transfer_result result = pass_piece(transfer);

        if (result == TRANSFER_WAITS)
            break;
        if (result != TRANSFER_MOVED)
            return result;
    }
    return count ? TRANSFER_MOVED : TRANSFER_WAITS;
}

enum stage {
    STAGE_HEAD,
    STAGE_HELD, /* the exchange has the head, and may be collecting the body */
    STAGE_BODY,
    STAGE_DONE,
};

struct engine1 {
    struct session *session;
    struct exchange exchange;
    enum stage request, response;
    struct transfer upload, download;
    bool guest_is_http10, takes_trailers, keeps_alive, server_keeps_alive, is_reused;
    bool gathers; /* the request's body is held for this engine's sake, and not for a hook's */
};

/* The one engine that may gather a write-back larger than LIMIT_GATHERED_BODY_BYTES, or NULL. */
static const struct engine1 *large_gatherer;

/*
 * A small body is gathered first if the swap changes its length, since not every server takes chunks, or if it may be
 * refused, since not every server notices a cut.
 */
static bool should_gather(const struct engine1 *engine)
{
    const struct exchange *exchange = &engine->exchange;
    struct http1_body body = engine->upload.body;

    if (body.kind != BODY_SIZED || !(exchange->upload_changes_length || exchange_checks_upload(exchange)))
        return false;
    if (body.left <= LIMIT_GATHERED_BODY_BYTES)
        return true;
    if (!large_gatherer && exchange->placeholder_search.replacer && body.left <= LIMIT_WRITE_BACK_BYTES)
        large_gatherer = engine;
    return large_gatherer == engine;
}

static void drop_held_request(struct engine1 *engine)
{
    held_drop(&engine->exchange.held[false]);
    engine->gathers = false;
    if (large_gatherer == engine)
        large_gatherer = NULL;
}

static bool end(struct engine1 *engine, enum link_end how)
{
    session_end(engine->session, how);
    return true;
}

static bool refuse(struct engine1 *engine)
{
    AUTO_HEAD struct http_head head;
    AUTO_BUF struct buf body = { 0 };

    exchange_make_answer(&engine->exchange, &head, &body);
    engine->session->guest.out.failed |= body.failed;
    http1_write_answer(&engine->session->guest.out, &head, buf_span(&body), engine->exchange.is_head);
    return end(engine, LINK_CLOSED);
}

static bool refuse_request(struct engine1 *engine, unsigned status, const char *reason)
{
    exchange_refuse_request(&engine->exchange, status, reason);
    return refuse(engine);
}

static void write_hop_fields(const struct engine1 *engine, bool upgrades, bool chunks, struct buf *out)
{
    if (chunks)
        buf_add(out, SPAN("Transfer-Encoding: chunked\r\n"));
    if (upgrades)
        buf_printf(out, "Connection: Upgrade\r\nUpgrade: %s\r\n", buf_string(&engine->exchange.upgrade));
    else if (!engine->keeps_alive)
        buf_add(out, SPAN("Connection: close\r\n"));
    else if (engine->guest_is_http10)
        buf_add(out, SPAN("Connection: keep-alive\r\n"));
}

static void start_transfer(struct engine1 *engine, bool is_response, struct http1_body body)
{
    struct session *session = engine->session;
    struct transfer *transfer = is_response ? &engine->download : &engine->upload;

    buf_free(&transfer->piece);
    *transfer = (struct transfer){
        .exchange = &engine->exchange,
        .is_response = is_response,
        .from = is_response ? &session->server : &session->guest,
        .body = body,
        .to = is_response ? &session->guest : &session->server,
    };
}

static void write_request_head(const struct engine1 *engine, const struct http_head *head, struct buf *out)
{
    const struct proxy *forwarder = engine->session->connection->forwarder;

    buf_add(out, head->method);
    buf_add_char(out, ' ');
    if (forwarder) {
        buf_add_string(out, "http://");
        destination_add_host(&engine->exchange.destination, out);
        if (engine->exchange.destination.at.port != 80)
            buf_printf(out, ":%u", engine->exchange.destination.at.port);
    }
    if (!forwarder || span_starts(head->target, "/"))
        buf_add(out, head->target);
    buf_add(out, head->is_http10 ? SPAN(" HTTP/1.0\r\n") : SPAN(" HTTP/1.1\r\n"));
    if (head->authority.len && !http_head_count(head, "host"))
        buf_printf(out, "Host: %.*s\r\n", SPAN_ARG(head->authority));
    http1_write_fields(out, head);
    if (forwarder)
        dial_add_proxy_login(forwarder, out);
}

static bool send_request(struct engine1 *engine, const struct http_head *head)
{
    struct exchange *exchange = &engine->exchange;
    struct buf *out = &engine->session->server.out;
    bool chunks = engine->upload.body.kind == BODY_CHUNKED || exchange->upload_changes_length;

    if (chunks && head->is_http10)
        return refuse_request(engine, 400, "a body this large can be swapped in only over HTTP/1.1");
    /* A server may ignore the body of other methods, and read it as a next request that no rule has seen. */
    if (exchange->has_body[false] && !span_among(head->method, "POST PUT PATCH") &&
        (exchange->is_scoped || engine->session->connection->gateway->spec.policy.limits_pushes))
        engine->keeps_alive = false;
    write_request_head(engine, head, out);
    write_hop_fields(engine, buf_len(&exchange->upgrade), chunks, out);
    /* TE is never sent beside "Connection: close", which a server may overlook if there is a second Connection. */
    if (engine->takes_trailers && engine->keeps_alive && !head->is_http10 && !buf_len(&exchange->upgrade))
        buf_add(out, SPAN("Connection: TE\r\nTE: trailers\r\n"));
    buf_add(out, SPAN("\r\n"));
    if (engine->gathers) { /* in one piece, so that the next large write-back can be gathered */
        buf_add(out, buf_span(&exchange->held[false]->body));
        drop_held_request(engine);
        engine->request = STAGE_DONE;
    } else {
        engine->upload.writes_chunks = chunks;
        engine->upload.filter_has_more = exchange_release(exchange, false);
        engine->request = STAGE_BODY;
    }
    return true;
}

static bool obey_for_request(struct engine1 *engine, enum hook_verdict verdict, const struct http_head *head)
{
    if (verdict == HOOK_PASS && should_gather(engine)) {
        struct held_message *held = exchange_hold(&engine->exchange, false, head);

        if (!held)
            return refuse_request(engine, 502, REASON_NO_MEMORY);
        engine->gathers = true;
        held_read_body(held, MAX(engine->upload.body.left, LIMIT_GATHERED_BODY_BYTES) * 2);
    } else if (verdict == HOOK_PASS) {
        return send_request(engine, head);
    } else if (verdict == HOOK_REFUSE) {
        return refuse(engine);
    }
    if (exchange_take_expectation(&engine->exchange))
        buf_add(&engine->session->guest.out, SPAN("HTTP/1.1 100 Continue\r\n\r\n"));
    engine->request = STAGE_HELD;
    return true;
}

static bool resume_request(struct engine1 *engine)
{
    struct exchange *exchange = &engine->exchange;

    return obey_for_request(engine, exchange_resume(exchange, false), &exchange->held[false]->head);
}

/* An idle server that closes, or speaks unasked, ends the connection. One that is overloaded may answer first. */
static bool end_if_server_left(struct engine1 *engine)
{
    const struct link *server = &engine->session->server;

    return (buf_len(&server->in) ? engine->is_reused : server->input_end != LINK_OPEN) &&
           end(engine, server->input_end ? server->input_end : LINK_CLOSED);
}

static bool take_request_head(struct engine1 *engine)
{
    struct session *session = engine->session;
    AUTO_HEAD struct http_head head;
    struct http1_body body;

    http_head_init(&head);
    if (end_if_server_left(engine))
        return true;

    ssize_t len = buf_len(&session->guest.in) ? http1_parse_request(buf_span(&session->guest.in), &head) : 0;
    session->is_in_head = len == 0 && span_trim(buf_span(&session->guest.in)).len;
    if (len <= 0 && !engine->is_reused && session->server.ssl &&
        misfit_check_first_bytes(session->connection, buf_span(&session->guest.in), buf_span(&session->server.in)))
        return end(engine, LINK_CLOSED);
    if (len == 0) {
        session->guest.is_starved = true;
        return session->guest.input_end && end(engine, LINK_CLOSED);
    }
    if (len == -EMSGSIZE) /* without a method, even the request line is unfinished */
        return refuse_request(engine, head.method.len ? 431 : 414, REASON_HEAD_TOO_LARGE);
    if (len < 0 || !http1_find_body(&head, &body))
        return refuse_request(engine, 400, "a request is malformed, or its length is ambiguous");
    buf_consume(&session->guest.in, (size_t)len);
    start_transfer(engine, false, body);
    engine->guest_is_http10 = head.is_http10;
    engine->takes_trailers = http_head_lists(&head, "te", "trailers");
    engine->keeps_alive = http1_take_hop_fields(&head) && !session->connection->is_for_one_request;

    bool has_body = body.kind == BODY_CHUNKED || body.left;
    return obey_for_request(engine, request_judge(&engine->exchange, &head, has_body), &head);
}

static bool pass_request_body(struct engine1 *engine)
{
    enum transfer_result result = transfer_step(&engine->upload);
    bool is_held = engine->request == STAGE_HELD, may_answer = engine->response <= STAGE_HELD;

    /* The server has part of the body, and must not take that for the whole. */
    if (result == TRANSFER_REFUSED && !is_held)
        connection_cut_server(engine->session->connection);
    if (result == TRANSFER_REFUSED && may_answer)
        return refuse(engine);
    if (result == TRANSFER_UNREADABLE && may_answer)
        return refuse_request(engine, 400, "a request's chunks are malformed");
    if (result == TRANSFER_CUT || result == TRANSFER_UNREADABLE || result == TRANSFER_REFUSED)
        return end(engine, LINK_RESET);
    if (result == TRANSFER_DONE && is_held)
        return resume_request(engine);
    if (result == TRANSFER_DONE)
        engine->request = STAGE_DONE;
    return result != TRANSFER_WAITS;
}

static bool hold_request(struct engine1 *engine)
{
    if (!engine->exchange.is_judged && end_if_server_left(engine))
        return true;
    if (exchange_wants_body(&engine->exchange, false))
        return pass_request_body(engine);
    return engine->session->guest.input_end == LINK_RESET && end(engine, LINK_RESET);
}

/* A guest that closes may have given up, or may only have finished sending, so the server is left to decide. */
static bool pass_guests_close(struct engine1 *engine)
{
    struct session *session = engine->session;

    if (session->guest.input_end == LINK_RESET)
        return end(engine, LINK_RESET);
    if (!link_is_drained(&session->guest) || session->server.output_end)
        return false;
    session->server.output_end = session->guest.input_end;
    return true;
}

static void write_response_head(const struct http_head *head, struct buf *out)
{
    char digits[HTTP_STATUS_DIGITS];

    buf_add(out, SPAN("HTTP/1.1 "));
    buf_add(out, http_head_status(head, digits));
    buf_add_char(out, ' ');
    buf_add(out, head->reason);
    buf_add(out, SPAN("\r\n"));
    http1_write_fields(out, head);
}

static bool send_response(struct engine1 *engine, struct http_head *head)
{
    static const struct http1_body endless = { .kind = BODY_UNTIL_CLOSE, .left = UINT64_MAX };
    struct exchange *exchange = &engine->exchange;
    struct buf *out = &engine->session->guest.out;
    struct http1_body body = engine->download.body;
    bool has_body = exchange->has_body[true];

    if (head->status < 200 &&
        engine->guest_is_http10) /* such a client would take an interim response for the final one */
        return true;
    http_head_remove(head, "upgrade");
    write_response_head(head, out);
    if (head->status == 101) {
        write_hop_fields(engine, true, false, out);
        engine->keeps_alive = false;
        drop_held_request(engine);
        start_transfer(engine, false, endless);
        start_transfer(engine, true, endless);
        engine->request = engine->response = STAGE_BODY;
    } else if (head->status >= 200) {
        bool is_unsized = body.kind != BODY_SIZED || (has_body && exchange->download_changes_length);
        bool chunks = is_unsized && body.kind != BODY_UNTIL_CLOSE && !engine->guest_is_http10;

        /* After an early answer, the two ends might disagree on whether the rest of the request still counts. */
        engine->keeps_alive &= engine->server_keeps_alive && engine->request == STAGE_DONE && (chunks || !is_unsized);
        if (!has_body && exchange->download_changes_length && !exchange->is_head && head->status != 204 &&
            head->status != 304)
            buf_add(out, SPAN("Content-Length: 0\r\n"));
        write_hop_fields(engine, false, chunks, out);
        engine->download.writes_chunks = chunks;
        engine->download.filter_has_more = exchange_release(exchange, true);
        engine->response = STAGE_BODY;
    }
    buf_add(out, SPAN("\r\n"));
    return true;
}

static bool obey_for_response(struct engine1 *engine, enum hook_verdict verdict, struct http_head *head)
{
    if (verdict == HOOK_PASS)
        return send_response(engine, head);
    if (verdict == HOOK_REFUSE)
        return refuse(engine);
    engine->response = STAGE_HELD;
    return true;
}

static bool resume_response(struct engine1 *engine)
{
    struct exchange *exchange = &engine->exchange;

    return obey_for_response(engine, exchange_resume(exchange, true), &exchange->held[true]->head);
}

static bool take_response_head(struct engine1 *engine)
{
    struct link *server = &engine->session->server;
    AUTO_HEAD struct http_head head;
    struct http1_body body = { .kind = BODY_SIZED };

    http_head_init(&head);
    if (link_is_full(&engine->session->guest))
        return false;

    ssize_t len = buf_len(&server->in) ? http1_parse_response(buf_span(&server->in), &head) : 0;
    if (len == 0) {
        server->is_starved = true;
        return server->input_end && end(engine, server->input_end);
    }
    bool may_have_body = !engine->exchange.is_head && head.status >= 200 && head.status != 204 && head.status != 304;
    if (len < 0 || (may_have_body && !http1_find_body(&head, &body))) {
        exchange_refuse_response(&engine->exchange, len == -EMSGSIZE ? REASON_HEAD_TOO_LARGE
                                                                     : "it is malformed, or its length is ambiguous");
        return refuse(engine);
    }
    buf_consume(&server->in, (size_t)len);
    start_transfer(engine, true, body);
    engine->server_keeps_alive = http1_take_hop_fields(&head);

    bool has_body = body.kind == BODY_CHUNKED || body.left;
    return obey_for_response(engine, exchange_take_response(&engine->exchange, &head, has_body), &head);
}

static bool hold_response_body(struct engine1 *engine)
{
    enum transfer_result result = transfer_step(&engine->download);

    if (result == TRANSFER_WAITS || result == TRANSFER_MOVED)
        return result == TRANSFER_MOVED;
    if (result == TRANSFER_DONE)
        return resume_response(engine);
    if (result != TRANSFER_REFUSED)
        exchange_refuse_response(&engine->exchange, "its body is malformed, or was cut short");
    return refuse(engine);
}

static bool pass_response_body(struct engine1 *engine)
{
    enum transfer_result result = transfer_step(&engine->download);
    bool is_until_close = engine->download.body.kind == BODY_UNTIL_CLOSE;

    if (result == TRANSFER_UNREADABLE)
        exchange_refuse_response(&engine->exchange, REASON_BODY_CUT);
    /* Where the framing shows that the body was cut, close plainly: a reset could destroy bytes already sent. */
    if (result == TRANSFER_CUT || result == TRANSFER_UNREADABLE || result == TRANSFER_REFUSED)
        return end(engine, engine->download.writes_chunks || (!is_until_close && !engine->guest_is_http10)
                               ? LINK_DROPPED
                               : LINK_RESET);
    if (result != TRANSFER_DONE)
        return result == TRANSFER_MOVED;
    /* A server may answer first and read on, and its client would not know that the rest was lost. */
    if (engine->request != STAGE_DONE && !is_until_close) {
        engine->response = STAGE_DONE;
        engine->session->guest.output_end = LINK_CLOSED;
        return true;
    }
    if (!engine->keeps_alive)
        return end(engine, is_until_close ? engine->session->server.input_end : LINK_CLOSED);
    exchange_reset(&engine->exchange);
    engine->request = engine->response = STAGE_HEAD;
    engine->is_reused = true;
    return true;
}

static bool step(void *state)
{
    struct engine1 *engine = state;
    const struct session *session = engine->session;
    bool moved = false;

    if (engine->request == STAGE_HEAD)
        moved |= take_request_head(engine);
    if (!session->is_ending && engine->request == STAGE_HELD)
        moved |= hold_request(engine);
    if (!session->is_ending && engine->request == STAGE_BODY)
        moved |= pass_request_body(engine);
    if (!session->is_ending && engine->request == STAGE_DONE)
        moved |= pass_guests_close(engine);
    if (!session->is_ending && engine->exchange.is_judged && engine->response == STAGE_HEAD)
        moved |= take_response_head(engine);
    if (!session->is_ending && exchange_wants_body(&engine->exchange, true))
        moved |= hold_response_body(engine);
    if (!session->is_ending && engine->response == STAGE_BODY)
        moved |= pass_response_body(engine);
    if (!session->is_ending && engine->response == STAGE_DONE &&
        (engine->request == STAGE_DONE || session->server.input_end))
        moved |= end(engine, LINK_CLOSED);
    return moved;
}

static void *start(struct session *session)
{
    struct engine1 *engine = calloc(1, sizeof(*engine));

    if (engine)
        engine->session = engine->exchange.session = session;
    return engine;
}

static void engine_free(void *state)
{
    struct engine1 *engine = state;

    exchange_reset(&engine->exchange);
    buf_free(&engine->upload.piece);
    buf_free(&engine->download.piece);
    drop_held_request(engine);
    free(engine);
}

static size_t count_held(const void *state)
{
    return exchange_count_held(&((const struct engine1 *)state)->exchange);
}

static void resume(struct exchange *exchange, bool of_response)
{
    (of_response ? resume_response : resume_request)(exchange->session->state);
}

const struct engine http1_engine = { start, step, engine_free, count_held, resume };
