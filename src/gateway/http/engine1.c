/* HTTP/1 through the gateway: one exchange at a time, so that a response always belongs to a known request. */
#include "gateway/dial.h"
#include "gateway/http/transfer.h"
#include "gateway/report.h"

enum stage {
    STAGE_HEAD,
    STAGE_BODY,
    STAGE_DONE,
};

struct engine1 {
    struct session *session;
    struct exchange exchange;
    enum stage request, response;
    struct transfer upload, download;
    bool guest_is_http10, keeps_alive, is_reused;

    /*
     * A small body is gathered first if the swap changes its length, since not every server takes chunks, or if it may
     * be refused, since not every server notices a cut.
     */
    bool gathers;
    struct buf gathered_head, gathered_body;
};

/* The one that holds a write-back past LIMIT_GATHERED_BODY_BYTES, or NULL. */
static const struct engine1 *large_gatherer;

static bool may_gather(const struct engine1 *engine, struct http1_body body)
{
    if (body.kind != BODY_SIZED || body.left <= LIMIT_GATHERED_BODY_BYTES)
        return body.kind == BODY_SIZED;
    if (!large_gatherer && engine->exchange.placeholder_search.replacer && body.left <= LIMIT_WRITE_BACK_BYTES)
        large_gatherer = engine;
    return large_gatherer == engine;
}

static void drop_gathered(struct engine1 *engine)
{
    buf_free(&engine->gathered_head);
    buf_free(&engine->gathered_body);
    if (large_gatherer == engine)
        large_gatherer = NULL;
}

static bool refuse(struct engine1 *engine, unsigned status)
{
    http1_write_refusal(&engine->session->guest.out, status, buf_span(&engine->exchange.refusal),
                        engine->exchange.is_head);
    session_end(engine->session, LINK_CLOSED);
    return true;
}

static bool end(struct engine1 *engine, enum link_end how)
{
    session_end(engine->session, how);
    return true;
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

static void start_transfer(struct engine1 *engine, bool is_response, struct http1_body body, bool writes_chunks)
{
    struct session *session = engine->session;
    struct transfer *transfer = is_response ? &engine->download : &engine->upload;

    transfer_free(transfer);
    *transfer = (struct transfer){
        .exchange = &engine->exchange,
        .is_response = is_response,
        .from = is_response ? &session->server : &session->guest,
        .body = body,
        .out = is_response ? &session->guest.out : &session->server.out,
        .to = is_response ? &session->guest : &session->server,
        .writes_chunks = writes_chunks,
    };
    *(is_response ? &engine->response : &engine->request) = STAGE_BODY;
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

static bool send_request(struct engine1 *engine, struct http_head *head, struct http1_body body)
{
    struct session *session = engine->session;
    struct exchange *exchange = &engine->exchange;
    bool has_body = body.kind == BODY_CHUNKED || body.left, takes_trailers = http_head_lists(head, "te", "trailers");

    engine->guest_is_http10 = head->is_http10;
    engine->keeps_alive = http1_take_hop_fields(head) && !session->connection->is_for_one_request;
    unsigned status = exchange_take_request(exchange, head, has_body);
    if (status)
        return refuse(engine, status);
    /* A server that ignores such a body would read it as the next request, which no rule has seen. */
    if (has_body && exchange->is_scoped && !span_among(head->method, "POST PUT PATCH"))
        engine->keeps_alive = false;

    engine->gathers = (exchange->upload_changes_length || exchange_checks_upload(exchange)) && may_gather(engine, body);
    if (engine->gathers)
        http_head_remove(head, "content-length");
    bool chunks = body.kind == BODY_CHUNKED || (exchange->upload_changes_length && !engine->gathers);
    if (chunks && head->is_http10)
        return refuse(engine,
                      exchange_refuse_request(exchange, 400, "a body this large can be swapped in only over HTTP/1.1"));
    if (engine->gathers && !head->is_http10 && http_head_lists(head, "expect", "100-continue")) {
        http_head_remove(head, "expect");
        buf_add(&session->guest.out, SPAN("HTTP/1.1 100 Continue\r\n\r\n"));
    }
    struct buf *out = engine->gathers ? &engine->gathered_head : &session->server.out;
    write_request_head(engine, head, out);
    write_hop_fields(engine, buf_len(&exchange->upgrade), chunks, out);
    /* Never beside "close", which a server may overlook if there is a second Connection. */
    if (takes_trailers && engine->keeps_alive && !head->is_http10 && !buf_len(&exchange->upgrade))
        buf_add(out, SPAN("Connection: TE\r\nTE: trailers\r\n"));
    start_transfer(engine, false, body, chunks);
    if (engine->gathers) {
        engine->upload.out = &engine->gathered_body;
        engine->upload.gathered_max_bytes = MAX(body.left, LIMIT_GATHERED_BODY_BYTES) * 2;
    } else {
        buf_add(out, SPAN("\r\n"));
    }
    return true;
}

static bool take_request_head(struct engine1 *engine)
{
    struct session *session = engine->session;
    AUTO_HEAD struct http_head head;
    struct http1_body body;

    http_head_init(&head);
    /* An idle server that closes, or speaks unasked, ends the connection. One that is overloaded may answer first. */
    if (buf_len(&session->server.in) ? engine->is_reused : session->server.input_end != LINK_OPEN)
        return end(engine, session->server.input_end ? session->server.input_end : LINK_CLOSED);

    ssize_t len = buf_len(&session->guest.in) ? http1_parse_request(buf_span(&session->guest.in), &head) : 0;
    session->is_in_head = len == 0 && span_trim(buf_span(&session->guest.in)).len;
    if (len == 0) {
        session->guest.is_starved = true;
        return session->guest.input_end && end(engine, LINK_CLOSED);
    }
    if (len == -EMSGSIZE) /* without a method, not even its first line has ended */
        return refuse(engine,
                      exchange_refuse_request(&engine->exchange, head.method.len ? 431 : 414, REASON_HEAD_TOO_LARGE));
    if (len < 0 || !http1_find_body(&head, &body))
        return refuse(engine, exchange_refuse_request(&engine->exchange, 400,
                                                      "a request is malformed, or its length is ambiguous"));
    buf_consume(&session->guest.in, (size_t)len);
    return send_request(engine, &head, body);
}

static void send_gathered(struct engine1 *engine)
{
    struct buf *out = &engine->session->server.out;

    buf_add(out, buf_span(&engine->gathered_head));
    buf_printf(out, "Content-Length: %zu\r\n\r\n", buf_len(&engine->gathered_body));
    buf_add(out, buf_span(&engine->gathered_body));
    out->failed |= engine->gathered_head.failed || engine->gathered_body.failed;
    drop_gathered(engine);
}

static bool pass_request_body(struct engine1 *engine)
{
    enum transfer_result result = transfer_step(&engine->upload);

    if (result == TRANSFER_WAITS && engine->gathers && transfer_is_full(&engine->upload))
        return refuse(engine, exchange_refuse_request(&engine->exchange, 400, "a body has too many placeholders"));
    /* The server has part of it, and must not take that for the whole. */
    if (result == TRANSFER_REFUSED && !engine->gathers)
        connection_cut_server(engine->session->connection);
    if (result == TRANSFER_REFUSED && engine->response == STAGE_HEAD)
        return refuse(engine, 403);
    if (result == TRANSFER_UNREADABLE && engine->response == STAGE_HEAD)
        return refuse(engine, exchange_refuse_request(&engine->exchange, 400, "a request's chunks are malformed"));
    if (result == TRANSFER_CUT || result == TRANSFER_UNREADABLE || result == TRANSFER_REFUSED)
        return end(engine, LINK_RESET);
    if (result == TRANSFER_DONE && engine->gathers)
        send_gathered(engine);
    if (result == TRANSFER_DONE)
        engine->request = STAGE_DONE;
    return result != TRANSFER_WAITS;
}

/* A guest that closes while it waits may have given up, or may only have finished. The server knows which. */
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

static bool send_response(struct engine1 *engine, struct http_head *head, struct http1_body body)
{
    static const struct http1_body endless = { .kind = BODY_UNTIL_CLOSE, .left = UINT64_MAX };
    struct exchange *exchange = &engine->exchange;
    struct buf *out = &engine->session->guest.out;
    bool has_body = body.kind == BODY_CHUNKED || body.left, server_keeps_alive = http1_take_hop_fields(head);
    unsigned status = exchange_take_response(exchange, head, has_body);

    if (status)
        return refuse(engine, status);
    if (head->status < 200 && engine->guest_is_http10) /* which would take it for the final response */
        return true;
    http_head_remove(head, "upgrade");
    write_response_head(head, out);
    if (head->status == 101) {
        write_hop_fields(engine, true, false, out);
        engine->gathers = engine->keeps_alive = false;
        start_transfer(engine, false, endless, false);
        start_transfer(engine, true, endless, false);
    } else if (head->status >= 200) {
        bool is_unsized = body.kind != BODY_SIZED || (has_body && exchange->download_changes_length);
        bool chunks = is_unsized && body.kind != BODY_UNTIL_CLOSE && !engine->guest_is_http10;

        /* After an early answer, the two ends might disagree on whether the rest of the request still counts. */
        engine->keeps_alive &= server_keeps_alive && engine->request == STAGE_DONE && (chunks || !is_unsized);
        if (!has_body && exchange->download_changes_length && !exchange->is_head && head->status != 204 &&
            head->status != 304)
            buf_add(out, SPAN("Content-Length: 0\r\n"));
        write_hop_fields(engine, false, chunks, out);
        start_transfer(engine, true, body, chunks);
    }
    buf_add(out, SPAN("\r\n"));
    return true;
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
    if (len < 0 || (may_have_body && !http1_find_body(&head, &body)))
        return refuse(engine, exchange_refuse_response(
                                  &engine->exchange, len == -EMSGSIZE ? REASON_HEAD_TOO_LARGE
                                                                      : "it is malformed, or its length is ambiguous"));
    buf_consume(&server->in, (size_t)len);
    return send_response(engine, &head, body);
}

static bool pass_response_body(struct engine1 *engine)
{
    enum transfer_result result = transfer_step(&engine->download);
    bool is_until_close = engine->download.body.kind == BODY_UNTIL_CLOSE;

    if (result == TRANSFER_UNREADABLE)
        exchange_refuse_response(&engine->exchange, REASON_BODY_CUT);
    /* Where the framing shows the cut, a plain close loses nothing that has arrived. */
    if (result == TRANSFER_CUT || result == TRANSFER_UNREADABLE || result == TRANSFER_REFUSED)
        return end(engine, engine->download.writes_chunks || (!is_until_close && !engine->guest_is_http10)
                               ? LINK_DROPPED
                               : LINK_RESET);
    if (result != TRANSFER_DONE)
        return result == TRANSFER_MOVED;
    /* A server may answer first and read on, and its client would not know that the rest was lost. */
    if (engine->request == STAGE_BODY && !is_until_close) {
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
    if (!session->is_ending && engine->request == STAGE_BODY)
        moved |= pass_request_body(engine);
    if (!session->is_ending && engine->request == STAGE_DONE)
        moved |= pass_guests_close(engine);
    if (!session->is_ending && engine->request != STAGE_HEAD && engine->response == STAGE_HEAD)
        moved |= take_response_head(engine);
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
    transfer_free(&engine->upload);
    transfer_free(&engine->download);
    drop_gathered(engine);
    free(engine);
}

const struct engine http1_engine = { start, step, engine_free };
