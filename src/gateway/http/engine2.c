/*
 * HTTP/2 through the gateway: nghttp2 as a server to the guest and as a client to the server. Each of the guest's
 * streams has one to the server, and bytes wait here between the two.
 */
#include "base/clock.h"
#include "gateway/http/http2.h"
#include "gateway/http/request.h"
#include "gateway/report.h"

/* The connection's window bounds only what is in flight. What waits in the gateway is bounded for each stream. */
#define CONNECTION_WINDOW_BYTES (16 * MIB)
/* Frames that wait for a peer that does not read. */
#define MAX_WAITING_FRAMES (8 * LIMIT_STREAMS)

/* For this long after data has passed, the server is taken to be alive. */
#define FRESH_MS 1000

#define PIECES_PER_READ 64

enum side {
    GUEST,
    SERVER
};

static enum side other_side(enum side side)
{
    return side == GUEST ? SERVER : GUEST;
}

/*
 * One side of a stream, and what has come from that side. The stream gets flow-control credit only for what has been
 * passed on. The connection gets credit at once, or a few streams that nobody reads would stop all the others.
 */
struct stream_end {
    int32_t id;
    bool is_open;
    struct buf received, filtered;
    struct buf trailers;
    bool has_head, has_ended;
    bool has_data; /* the head did not end the stream */
    bool filter_has_more, is_finished;
    bool was_answered; /* the last frame to this side has gone out */
    uint32_t cut_code; /* for the other side, once what came before the cut is passed on */
};

struct http2_stream {
    LIST_ENTRY(http2_stream) entry;
    struct engine2 *engine;
    struct stream_end ends[2];
    struct exchange exchange;
    bool is_refused, is_wide;
    size_t head_bytes, downloaded_bytes;
};

struct engine2 {
    struct session *session;
    nghttp2_session *peers[2];
    struct http2_block blocks[2];
    LIST_HEAD(, http2_stream) streams;
    size_t stream_count, wide_count;
    uint32_t max_streams;
    uint64_t answered_ms; /* when the guest last got data */
    bool server_is_leaving, server_is_gone, has_said_goodbye;
};

static size_t queued_bytes;

static nghttp2_session *peer_of(const struct http2_stream *stream, enum side side)
{
    return stream->engine->peers[side];
}

static void reset(const struct http2_stream *stream, enum side side, uint32_t code)
{
    if (stream->ends[side].is_open)
        nghttp2_submit_rst_stream(peer_of(stream, side), NGHTTP2_FLAG_NONE, stream->ends[side].id, code);
}

static void wake(const struct http2_stream *stream, enum side side)
{
    if (stream->ends[side].is_open)
        nghttp2_session_resume_data(peer_of(stream, side), stream->ends[side].id);
}

static void give_credit(struct http2_stream *stream, enum side from, size_t len)
{
    buf_consume(&stream->ends[from].received, len);
    queued_bytes -= len;
    nghttp2_session_consume_stream(peer_of(stream, from), stream->ends[from].id, len);
}

/* The round trip to a server may be long, so a few of the downloads that are being read get a wider window. */
static void note_download(struct http2_stream *stream, size_t len)
{
    stream->downloaded_bytes += len;
    if (stream->is_wide || stream->downloaded_bytes < LIMIT_STREAM_WINDOW_BYTES / 2 ||
        stream->engine->wide_count == LIMIT_WIDE_STREAMS || !stream->ends[SERVER].is_open)
        return;
    stream->is_wide = true;
    stream->engine->wide_count++;
    nghttp2_session_set_local_window_size(peer_of(stream, SERVER), NGHTTP2_FLAG_NONE, stream->ends[SERVER].id,
                                          LIMIT_WIDE_WINDOW_BYTES);
}

static void drop_received(struct http2_stream *stream, enum side from)
{
    if (buf_len(&stream->ends[from].received))
        give_credit(stream, from, buf_len(&stream->ends[from].received));
    buf_free(&stream->ends[from].received);
}

static bool has_room(struct http2_stream *stream, size_t len)
{
    if (queued_bytes + len <= LIMIT_QUEUED_BYTES)
        return true;
    report_limit(stream->engine->session->connection->gateway,
                 "reset an HTTP/2 stream: %zu MiB are waiting to be read, which is the limit",
                 LIMIT_QUEUED_BYTES / MIB);
    stream->is_refused = true;
    reset(stream, GUEST, NGHTTP2_ENHANCE_YOUR_CALM);
    reset(stream, SERVER, NGHTTP2_CANCEL);
    return false;
}

/* Makes the stream for a guest's request. NULL past LIMIT_STREAMS, with the request reset, or without memory. */
static struct http2_stream *stream_new(struct engine2 *engine, int32_t id)
{
    if (engine->stream_count == LIMIT_STREAMS) {
        report_limit(engine->session->connection->gateway,
                     "refused an HTTP/2 stream: %d are open on its connection, which is the limit", LIMIT_STREAMS);
        nghttp2_submit_rst_stream(engine->peers[GUEST], NGHTTP2_FLAG_NONE, id, NGHTTP2_REFUSED_STREAM);
        return NULL;
    }

    struct http2_stream *stream = calloc(1, sizeof(*stream));
    if (!stream) {
        session_fail(engine->session);
        return NULL;
    }
    stream->engine = engine;
    stream->exchange.session = engine->session;
    stream->ends[GUEST] = (struct stream_end){ .id = id, .is_open = true };
    nghttp2_session_set_stream_user_data(engine->peers[GUEST], id, stream);
    LIST_INSERT_HEAD(&engine->streams, stream, entry);
    engine->stream_count++;
    return stream;
}

static void stream_free(struct http2_stream *stream)
{
    for (enum side side = GUEST; side <= SERVER; side++) {
        drop_received(stream, side);
        buf_free(&stream->ends[side].filtered);
        buf_free(&stream->ends[side].trailers);
    }
    queued_bytes -= stream->head_bytes;
    exchange_reset(&stream->exchange);
    LIST_REMOVE(stream, entry);
    stream->engine->stream_count--;
    stream->engine->wide_count -= stream->is_wide;
    free(stream);
}

/* How much of the guest's requests has yet to go to the server. A request's end counts as a byte. */
static size_t count_held(const void *state)
{
    const struct engine2 *engine = state;
    size_t bytes = 0;

    for (const struct http2_stream *stream = LIST_FIRST(&engine->streams); stream; stream = LIST_NEXT(stream, entry)) {
        const struct stream_end *from = &stream->ends[GUEST];

        if (stream->ends[SERVER].is_open && !stream->ends[SERVER].was_answered)
            bytes += buf_len(&from->received) + buf_len(&from->filtered) + from->has_ended;
        else if (!stream->is_refused && exchange_is_held(&stream->exchange, false))
            bytes += exchange_count_held(&stream->exchange);
    }
    return bytes;
}

/* Filters until there are `wanted` bytes. Returns 1 if it stopped short only to let others have a turn. */
static int run_filter(struct http2_stream *stream, enum side from, size_t wanted)
{
    struct stream_end *end = &stream->ends[from];

    for (int count = 0; buf_len(&end->filtered) < wanted && !end->is_finished; count++) {
        struct span rest = buf_span(&end->received);

        if (count == PIECES_PER_READ)
            return 1;
        if (rest.len == 0 && !end->filter_has_more) {
            end->is_finished = end->has_ended;
            return end->has_ended ? exchange_pass_body(&stream->exchange, from == SERVER, NULL, &end->filtered) : 0;
        }
        int r = exchange_pass_body(&stream->exchange, from == SERVER, &rest, &end->filtered);
        if (r < 0)
            return r;
        end->filter_has_more = r;
        give_credit(stream, from, buf_len(&end->received) - rest.len);
    }
    return 0;
}

static bool send_trailers(struct http2_stream *stream, enum side from)
{
    AUTO_HEAD struct http_head trailers;
    struct http2_fields list;

    http2_read_block(buf_span(&stream->ends[from].trailers), &trailers);
    exchange_take_trailers(&stream->exchange, &trailers, from == SERVER);
    http2_list_trailers(&list, &trailers);
    if (trailers.scratch.failed)
        session_fail(stream->engine->session);
    return !trailers.scratch.failed &&
           nghttp2_submit_trailer(peer_of(stream, other_side(from)), stream->ends[other_side(from)].id, list.items,
                                  list.count) == 0;
}

static void refuse(struct http2_stream *stream);

static ssize_t read_data(nghttp2_session *to, int32_t id, uint8_t *out, size_t room, uint32_t *flags,
                         nghttp2_data_source *source, void *context)
{
    struct http2_stream *stream = source->ptr;
    enum side from = to == peer_of(stream, GUEST) ? SERVER : GUEST;
    struct stream_end *end = &stream->ends[from];
    int r = run_filter(stream, from, room);

    (void)context;
    if (r < 0) {
        if (r == -ENOMEM)
            session_fail(stream->engine->session);
        else if (r == -EPERM && from == GUEST && !stream->ends[SERVER].has_head)
            refuse(stream);
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    }
    struct span data = span_head(buf_span(&end->filtered), room);
    memcpy(out, data.data, data.len);
    buf_consume(&end->filtered, data.len);
    if (from == SERVER)
        note_download(stream, data.len);
    if (end->is_finished && buf_len(&end->filtered) == 0) {
        *flags |= NGHTTP2_DATA_FLAG_EOF | (buf_len(&end->trailers) ? NGHTTP2_DATA_FLAG_NO_END_STREAM : 0);
        if (buf_len(&end->trailers) && !send_trailers(stream, from))
            return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    } else if (data.len == 0 && r == 0) {
        if (!end->cut_code)
            return NGHTTP2_ERR_DEFERRED;
        nghttp2_submit_rst_stream(to, NGHTTP2_FLAG_NONE, id, end->cut_code);
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    }
    return (ssize_t)data.len;
}

static void send_response(struct http2_stream *stream, const struct http_head *head, bool has_data)
{
    nghttp2_data_provider provider = { .source.ptr = stream, .read_callback = read_data };
    struct http2_fields list;
    int r;

    http2_list_response(&list, head);
    stream->ends[SERVER].has_head = head->status >= 200;
    if (head->status >= 200)
        r = nghttp2_submit_response(peer_of(stream, GUEST), stream->ends[GUEST].id, list.items, list.count,
                                    has_data ? &provider : NULL);
    else
        r = nghttp2_submit_headers(peer_of(stream, GUEST), NGHTTP2_FLAG_NONE, stream->ends[GUEST].id, NULL, list.items,
                                   list.count, NULL);
    if (r < 0)
        reset(stream, GUEST, NGHTTP2_INTERNAL_ERROR);
}

static void refuse(struct http2_stream *stream)
{
    struct stream_end *end = &stream->ends[SERVER];
    AUTO_HEAD struct http_head head;

    exchange_make_answer(&stream->exchange, &head, &end->filtered);
    if (end->filtered.failed)
        session_fail(stream->engine->session);
    stream->is_refused = end->has_ended = end->is_finished = true;
    /* Discard the upload and give credit for it, as a guest may not read the answer until its whole body is sent. */
    drop_received(stream, GUEST);
    for (enum side side = GUEST; side <= SERVER; side++)
        if (exchange_is_held(&stream->exchange, side == SERVER))
            held_drop(&stream->exchange.held[side == SERVER]);
    reset(stream, SERVER, NGHTTP2_CANCEL);
    send_response(stream, &head, !stream->exchange.is_head);
}

static void send_request(struct http2_stream *stream, struct http_head *head, bool has_body)
{
    nghttp2_data_provider provider = { .source.ptr = stream, .read_callback = read_data };
    struct http2_fields list;

    http_head_remove(head, "host");
    http2_list_request(&list, head, stream->engine->session->server.ssl);

    int32_t id = stream->engine->session->server.input_end
                     ? -1
                     : nghttp2_submit_request(peer_of(stream, SERVER), NULL, list.items, list.count,
                                              has_body ? &provider : NULL, stream);
    if (id > 0)
        stream->ends[SERVER] = (struct stream_end){ .id = id, .is_open = true };
    else
        reset(stream, GUEST, NGHTTP2_REFUSED_STREAM);
}

static void hold_received(struct http2_stream *stream, enum side from);

static void obey(struct http2_stream *stream, enum side from, enum hook_verdict verdict, struct http_head *head)
{
    struct stream_end *end = &stream->ends[from];

    if (verdict == HOOK_REFUSE) {
        refuse(stream);
    } else if (verdict == HOOK_PASS) {
        if (from == GUEST)
            send_request(stream, head, end->has_data);
        else
            send_response(stream, head, end->has_data);
        end->filter_has_more = exchange_release(&stream->exchange, from == SERVER);
        end->is_finished = false;
    } else {
        end->has_head = true;
        if (exchange_take_expectation(&stream->exchange))
            send_response(stream, &(struct http_head){ .status = 100 }, false);
        hold_received(stream, from);
    }
}

static void resume(struct http2_stream *stream, enum side from)
{
    struct exchange *exchange = &stream->exchange;

    obey(stream, from, exchange_resume(exchange, from == SERVER), &exchange->held[from == SERVER]->head);
}

/* A body that the exchange collects gets its credit at once. While a hook waits, the sender gets none. */
static void hold_received(struct http2_stream *stream, enum side from)
{
    int r;

    if (!exchange_wants_body(&stream->exchange, from == SERVER) || !stream->ends[GUEST].is_open)
        return;
    while ((r = run_filter(stream, from, SIZE_MAX)) > 0)
        continue;
    if (r == -EPERM)
        refuse(stream);
    else if (r < 0)
        session_fail(stream->engine->session);
    else if (stream->ends[from].is_finished)
        resume(stream, from);
}

/* The `resume` of struct engine. */
static void stream_resume(struct exchange *exchange, bool of_response)
{
    struct http2_stream *stream =
        (struct http2_stream *)(void *)((char *)exchange - offsetof(struct http2_stream, exchange));

    if (!stream->is_refused && stream->ends[GUEST].is_open)
        resume(stream, of_response ? SERVER : GUEST);
}

static void take_head(struct http2_stream *stream, enum side from, struct span block, bool is_last)
{
    struct exchange *exchange = &stream->exchange;
    AUTO_HEAD struct http_head head;
    enum hook_verdict verdict;

    http2_read_block(block, &head);
    stream->ends[GUEST].has_head = true;
    stream->ends[from].has_data = !is_last;
    if (block.len == 0)
        verdict = from == GUEST ? exchange_refuse_request(exchange, 431, REASON_HEAD_TOO_LARGE)
                                : exchange_refuse_response(exchange, REASON_HEAD_TOO_LARGE);
    else if (from == GUEST)
        verdict = request_judge(exchange, &head, !is_last);
    else
        verdict = exchange_take_response(exchange, &head,
                                         !is_last && !exchange->is_head && head.status != 204 && head.status != 304);
    obey(stream, from, verdict, &head);
}

/* Takes a head or trailers. An empty `block` stands for fields that were past the limits. */
static void stream_take_fields(struct http2_stream *stream, enum side from, struct span block, bool is_last)
{
    if (stream->is_refused || !has_room(stream, block.len))
        return;
    stream->head_bytes += block.len;
    queued_bytes += block.len;
    if (!stream->ends[from].has_head) {
        if (stream->ends[GUEST].is_open)
            take_head(stream, from, block, is_last);
    } else if (block.len) {
        buf_add(&stream->ends[from].trailers, block);
        if (stream->ends[from].trailers.failed)
            session_fail(stream->engine->session);
    }
}

/* Returns false if the data is thrown away. */
static bool queue_data(struct http2_stream *stream, enum side from, struct span data)
{
    struct buf *received = &stream->ends[from].received;
    bool has_reader = stream->ends[other_side(from)].is_open || exchange_is_held(&stream->exchange, false);

    if (stream->is_refused || !has_reader || !has_room(stream, data.len))
        return false;
    buf_add(received, data);
    if (received->failed) {
        session_fail(stream->engine->session);
        return false;
    }
    queued_bytes += data.len;
    wake(stream, other_side(from));
    hold_received(stream, from);
    return true;
}

/* With the response complete and nobody left to read the request, the guest need not send the rest of it. */
static void stop_upload_if_unheard(const struct http2_stream *stream)
{
    const struct stream_end *guest = &stream->ends[GUEST];

    if (guest->is_open && guest->was_answered && !stream->ends[SERVER].is_open &&
        nghttp2_session_get_stream_remote_close(peer_of(stream, GUEST), guest->id) == 0 && !stream->is_refused)
        reset(stream, GUEST, NGHTTP2_NO_ERROR);
}

/* May free the stream. */
static void stream_note_closed(struct http2_stream *stream, enum side side, uint32_t code)
{
    struct stream_end *end = &stream->ends[side];

    end->is_open = false;
    if (!stream->ends[other_side(side)].is_open) {
        stream_free(stream);
        return;
    }
    drop_received(stream, other_side(side));
    if (side == GUEST) {
        if (!end->has_ended || !end->was_answered)
            reset(stream, SERVER, code ? code : NGHTTP2_CANCEL);
    } else if (end->has_ended) {
        stop_upload_if_unheard(stream);
    } else {
        /* To some clients, a reset without an error looks like a proper end. */
        end->cut_code = code ? code : NGHTTP2_INTERNAL_ERROR;
        if (end->has_head && !exchange_is_held(&stream->exchange, true))
            wake(stream, GUEST);
        else
            reset(stream, GUEST, end->cut_code);
    }
}

static enum side side_of(const struct engine2 *engine, const nghttp2_session *peer)
{
    return peer == engine->peers[GUEST] ? GUEST : SERVER;
}

static int on_begin_headers(nghttp2_session *peer, const nghttp2_frame *frame, void *context)
{
    struct engine2 *engine = context;
    struct http2_block *block = &engine->blocks[side_of(engine, peer)];

    (void)frame;
    buf_clear(&block->bytes);
    block->field_count = 0;
    block->is_too_large = false;
    return 0;
}

static int on_header(nghttp2_session *peer, const nghttp2_frame *frame, const uint8_t *name, size_t name_len,
                     const uint8_t *value, size_t value_len, uint8_t flags, void *context)
{
    struct engine2 *engine = context;
    struct http2_block *block = &engine->blocks[side_of(engine, peer)];

    (void)frame;
    http2_add_field(block, span_make(name, name_len), span_make(value, value_len), flags & NGHTTP2_NV_FLAG_NO_INDEX);
    /* Read on through oversized headers, so that the refusal can be a response, but only up to a bound. */
    if (block->is_too_large)
        return block->field_count > 64 * LIMIT_HEAD_FIELDS ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
    if (block->bytes.failed)
        session_fail(engine->session);
    return block->bytes.failed ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
}

/* A client that knows the server's stream limit opens another connection instead of queueing in the gateway. */
static void pass_on_stream_limit(struct engine2 *engine)
{
    uint32_t servers =
        nghttp2_session_get_remote_settings(engine->peers[SERVER], NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
    nghttp2_settings_entry setting = { NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, MIN(servers, LIMIT_STREAMS) };

    if (setting.value != engine->max_streams)
        nghttp2_submit_settings(engine->peers[GUEST], NGHTTP2_FLAG_NONE, &setting, 1);
    engine->max_streams = setting.value;
}

static bool ends_stream(const nghttp2_frame *frame)
{
    return (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) &&
           (frame->hd.flags & NGHTTP2_FLAG_END_STREAM);
}

/*
 * A client pings to learn whether the server is alive, so the server must answer. gRPC also pings as data arrives, to
 * size its windows. That data may have waited here, and a server that has long sent it would take the pings for abuse.
 */
static int take_ping(struct engine2 *engine, enum side from, const nghttp2_ping *ping)
{
    bool is_answer = ping->hd.flags & NGHTTP2_FLAG_ACK;
    bool is_passed_on =
        from == SERVER ? is_answer : !engine->server_is_gone && clock_now_ms() >= engine->answered_ms + FRESH_MS;

    if (is_answer && from == GUEST)
        return 0;
    return nghttp2_submit_ping(engine->peers[is_passed_on ? other_side(from) : from],
                               is_passed_on && !is_answer ? NGHTTP2_FLAG_NONE : NGHTTP2_FLAG_ACK, ping->opaque_data);
}

static int on_frame(nghttp2_session *peer, const nghttp2_frame *frame, void *context)
{
    struct engine2 *engine = context;
    enum side from = side_of(engine, peer);
    struct http2_stream *stream = nghttp2_session_get_stream_user_data(peer, frame->hd.stream_id);
    const struct http2_block *block = &engine->blocks[from];

    if (frame->hd.type == NGHTTP2_PING)
        return take_ping(engine, from, &frame->ping) < 0 ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
    if (from == SERVER && frame->hd.type == NGHTTP2_GOAWAY)
        engine->server_is_leaving = true;
    if (from == SERVER && frame->hd.type == NGHTTP2_SETTINGS)
        pass_on_stream_limit(engine);
    if (from == GUEST && frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST)
        stream = stream_new(engine, frame->hd.stream_id);
    if (stream && frame->hd.type == NGHTTP2_HEADERS) {
        if (block->is_too_large && stream->ends[from].has_head)
            return nghttp2_submit_rst_stream(peer, NGHTTP2_FLAG_NONE, frame->hd.stream_id, NGHTTP2_ENHANCE_YOUR_CALM);
        stream_take_fields(stream, from, block->is_too_large ? SPAN("") : buf_span(&block->bytes), ends_stream(frame));
    }
    if (stream && ends_stream(frame) && !stream->is_refused) {
        stream->ends[from].has_ended = true;
        wake(stream, other_side(from));
        hold_received(stream, from);
    }
    return 0;
}

static int on_data(nghttp2_session *peer, uint8_t flags, int32_t id, const uint8_t *data, size_t len, void *engine)
{
    struct http2_stream *stream = nghttp2_session_get_stream_user_data(peer, id);

    (void)flags;
    if (stream && !queue_data(stream, side_of(engine, peer), span_make(data, len)))
        nghttp2_session_consume_stream(peer, id, len);
    return nghttp2_session_consume_connection(peer, len);
}

/* `why` is nghttp2's own text, never the peer's. */
static void report_breach(const struct engine2 *engine, enum side side, const char *why)
{
    report_connection_failure(engine->session->connection,
                              "the %s broke HTTP/2's rules or limits (%s), which are %d streams, and %zu KiB of "
                              "headers with 64 KiB in one",
                              side == GUEST ? "client" : "server", why, LIMIT_STREAMS, LIMIT_HEAD_BYTES / KIB);
}

static int on_sent(nghttp2_session *peer, const nghttp2_frame *frame, void *context)
{
    struct engine2 *engine = context;
    enum side to = side_of(engine, peer);
    struct http2_stream *stream =
        ends_stream(frame) ? nghttp2_session_get_stream_user_data(peer, frame->hd.stream_id) : NULL;

    if (stream)
        stream->ends[to].was_answered = true;
    if (stream && to == GUEST)
        stop_upload_if_unheard(stream);
    if (frame->hd.type == NGHTTP2_DATA && to == GUEST)
        engine->answered_ms = clock_now_ms();
    if (frame->hd.type == NGHTTP2_GOAWAY && frame->goaway.error_code)
        report_breach(engine, to, nghttp2_http2_strerror(frame->goaway.error_code));
    return 0;
}

static int on_not_sent(nghttp2_session *peer, const nghttp2_frame *frame, int code, void *engine)
{
    (void)code, (void)engine;
    /* nghttp2 itself closes the stream of a request that it could not send. */
    if (frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat != NGHTTP2_HCAT_REQUEST &&
        nghttp2_session_get_stream_user_data(peer, frame->hd.stream_id))
        nghttp2_submit_rst_stream(peer, NGHTTP2_FLAG_NONE, frame->hd.stream_id, NGHTTP2_INTERNAL_ERROR);
    return 0;
}

static int on_close(nghttp2_session *peer, int32_t id, uint32_t code, void *engine)
{
    struct http2_stream *stream = nghttp2_session_get_stream_user_data(peer, id);

    if (stream) {
        nghttp2_session_set_stream_user_data(peer, id, NULL);
        stream_note_closed(stream, side_of(engine, peer), code);
    }
    return 0;
}

/* receive() and transmit() return 1 if anything moved, 0 if not, or -1 if the peer's session is broken. */

static int receive(struct engine2 *engine, nghttp2_session *peer, struct link *link)
{
    struct span bytes = buf_span(&link->in);
    ssize_t r = bytes.len ? nghttp2_session_mem_recv(peer, (const uint8_t *)bytes.data, bytes.len) : 0;

    buf_consume(&link->in, bytes.len);
    if (nghttp2_session_get_outbound_queue_size(peer) > MAX_WAITING_FRAMES)
        r = NGHTTP2_ERR_FLOODED;
    if (r < 0 && !engine->session->has_failed)
        report_breach(engine, side_of(engine, peer), nghttp2_strerror((int)r));
    return r < 0 ? -1 : bytes.len > 0;
}

static int transmit(const struct session *session, nghttp2_session *peer, struct link *link)
{
    const uint8_t *bytes;
    int moved = 0;

    for (ssize_t n; !link_is_full(link) && !link->out.failed && (n = nghttp2_session_mem_send(peer, &bytes));
         moved = 1) {
        if (n < 0 || session->has_failed)
            return -1;
        buf_add(&link->out, span_make(bytes, (size_t)n));
    }
    return moved;
}

static bool is_over(nghttp2_session *peer)
{
    return !nghttp2_session_want_read(peer) && !nghttp2_session_want_write(peer);
}

/* The server's nghttp2 session is not run again, so no callback would close its streams. */
static void lose_server(struct engine2 *engine)
{
    struct link *server = &engine->session->server;

    engine->server_is_leaving = engine->server_is_gone = true;
    if (!server->input_end)
        server->input_end = LINK_RESET;
    for (struct http2_stream *stream = LIST_FIRST(&engine->streams), *next; stream; stream = next) {
        next = LIST_NEXT(stream, entry);
        if (stream->ends[SERVER].is_open)
            stream_note_closed(stream, SERVER, NGHTTP2_INTERNAL_ERROR);
    }
}

/* Call this after transmit(): nghttp2 would put GOAWAY first, and some clients take no frame after a GOAWAY. */
static bool say_goodbye_if_due(struct engine2 *engine)
{
    nghttp2_session *guest = engine->peers[GUEST];

    if (!engine->server_is_leaving || engine->has_said_goodbye)
        return false;
    nghttp2_submit_goaway(guest, NGHTTP2_FLAG_NONE, nghttp2_session_get_last_proc_stream_id(guest), NGHTTP2_NO_ERROR,
                          NULL, 0);
    engine->has_said_goodbye = true;
    return true;
}

static bool step(void *state)
{
    struct engine2 *engine = state;
    struct session *session = engine->session;
    nghttp2_session *guest = engine->peers[GUEST], *server = engine->peers[SERVER];
    int from_guest = receive(engine, guest, &session->guest), from_server = 0, to_server = 0;

    if (!engine->server_is_gone) {
        if ((from_server = receive(engine, server, &session->server)) >= 0)
            to_server = transmit(session, server, &session->server);
        if (from_server < 0 || to_server < 0 || session->server.input_end || is_over(server))
            lose_server(engine);
    }
    int to_guest = from_guest < 0 ? 0 : transmit(session, guest, &session->guest);
    /* GOAWAY goes in the same write as any refusal, so that the client does not retry on this connection. */
    if (from_guest >= 0 && to_guest >= 0 && say_goodbye_if_due(engine))
        to_guest = transmit(session, guest, &session->guest) < 0 ? -1 : 1;
    bool moved = from_guest || from_server || to_server || to_guest;

    if (from_guest < 0 || to_guest < 0)
        session_end(session, LINK_RESET);
    else if (!moved && !link_is_full(&session->server) && (session->guest.input_end || is_over(guest)) &&
             count_held(engine) == 0)
        session_end(session, LINK_CLOSED);
    return moved || session->is_ending;
}

/* Any of nghttp2's many calls can run out of memory and lose a frame. Its allocator is the one place that sees all. */

static void *checked(void *memory, size_t size, struct session *session)
{
    if (!memory && size)
        session_fail(session);
    return memory;
}

static void *checked_malloc(size_t size, void *session)
{
    return checked(malloc(size), size, session);
}

static void *checked_calloc(size_t count, size_t size, void *session)
{
    return checked(calloc(count, size), count * size, session);
}

static void *checked_realloc(void *memory, size_t size, void *session)
{
    return checked(realloc(memory, size), size, session);
}

static void checked_free(void *memory, void *session)
{
    (void)session;
    free(memory);
}

static bool open_peer(struct engine2 *engine, enum side side, const nghttp2_session_callbacks *callbacks,
                      const nghttp2_option *options)
{
    nghttp2_session **peer = &engine->peers[side];
    nghttp2_mem allocator = { engine->session, checked_malloc, checked_free, checked_calloc, checked_realloc };
    const nghttp2_settings_entry settings[] = {
        { NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, LIMIT_STREAM_WINDOW_BYTES },
        { NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, LIMIT_HEAD_BYTES },
        { side == GUEST ? NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS : NGHTTP2_SETTINGS_ENABLE_PUSH,
          side == GUEST ? LIMIT_STREAMS : 0 },
    };

    /* After a failure, nghttp2 leaves `*peer` pointing to freed memory. */
    if ((side == GUEST ? nghttp2_session_server_new3 : nghttp2_session_client_new3)(peer, callbacks, engine, options,
                                                                                    &allocator) < 0)
        *peer = NULL;
    return *peer && nghttp2_submit_settings(*peer, NGHTTP2_FLAG_NONE, settings, COUNT(settings)) == 0 &&
           nghttp2_session_set_local_window_size(*peer, NGHTTP2_FLAG_NONE, 0, CONNECTION_WINDOW_BYTES) == 0;
}

static bool open_peers(struct engine2 *engine)
{
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *options = NULL;
    bool opened = false;

    if (nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&options) == 0) {
        nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
        nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
        nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
        nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
        nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_sent);
        nghttp2_session_callbacks_set_on_frame_not_send_callback(callbacks, on_not_sent);
        nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
        nghttp2_option_set_no_auto_window_update(options, 1);
        nghttp2_option_set_no_auto_ping_ack(options, 1);
        nghttp2_option_set_no_closed_streams(options, 1);
        nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(options, 1);
        nghttp2_option_set_max_send_header_block_length(options, 4 * LIMIT_HEAD_BYTES);
#ifdef HAS_RESET_LIMIT
        nghttp2_option_set_stream_reset_rate_limit(options, LIMIT_RESETS_PER_SECOND, LIMIT_RESETS_PER_SECOND);
#endif
        opened = open_peer(engine, GUEST, callbacks, options) && open_peer(engine, SERVER, callbacks, options);
    }
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(options);
    return opened;
}

static void engine_free(void *state)
{
    struct engine2 *engine = state;

    for (struct http2_stream *stream = LIST_FIRST(&engine->streams), *next; stream; stream = next) {
        next = LIST_NEXT(stream, entry);
        stream_free(stream);
    }
    for (enum side side = GUEST; side <= SERVER; side++) {
        nghttp2_session_del(engine->peers[side]);
        buf_free(&engine->blocks[side].bytes);
    }
    free(engine);
}

static void *start(struct session *session)
{
    struct engine2 *engine = calloc(1, sizeof(*engine));

    if (!engine)
        return NULL;
    engine->session = session;
    engine->max_streams = LIMIT_STREAMS;
    if (open_peers(engine))
        return engine;
    engine_free(engine);
    return NULL;
}

const struct engine http2_engine = { start, step, engine_free, count_held, stream_resume };
