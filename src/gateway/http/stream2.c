#include "gateway/http/stream2.h"

#include "base/wire.h"
#include "gateway/report.h"

#define PSEUDO_FIELDS 4
#define PIECES_PER_READ 64

static size_t queued_bytes;

struct field_list {
    size_t count;
    nghttp2_nv items[PSEUDO_FIELDS + LIMIT_HEAD_FIELDS + HEAD_SPARE_FIELDS];
};

static void list_add(struct field_list *list, struct span name, struct span value, bool holds_secret)
{
    /* A compression table that held a secret would let a guest test guesses against it. */
    list->items[list->count++] = (nghttp2_nv){ (uint8_t *)name.data, (uint8_t *)value.data, name.len, value.len,
                                               holds_secret ? NGHTTP2_NV_FLAG_NO_INDEX : NGHTTP2_NV_FLAG_NONE };
}

static void list_add_fields(struct field_list *list, const struct http_head *head)
{
    for (size_t i = 0; i < head->field_count; i++)
        list_add(list, head->fields[i].name, head->fields[i].value, head->fields[i].holds_secret);
}

/* nghttp2 has checked the names, the values and which pseudo-fields there are. */
static void read_block(struct span block, struct http_head *head)
{
    uint64_t status;

    http_head_init(head);
    for (struct reader reader = reader_of(block); reader.rest.len;) {
        struct span name = wire_get_blob(&reader), value = wire_get_blob(&reader);
        bool is_never_indexed = wire_get_u8(&reader);

        if (name.len == 0 || name.data[0] != ':') {
            http_head_add(head, name, span_trim(value));
            head->fields[head->field_count - 1].holds_secret = is_never_indexed;
        } else if (span_is(name, ":method")) {
            head->method = value;
        } else if (span_is(name, ":path")) {
            head->target = value;
            head->target_holds_secret = is_never_indexed;
        } else if (span_is(name, ":authority")) {
            head->authority = value;
        } else if (span_is(name, ":status") && span_to_number(value, 999, &status)) {
            head->status = (unsigned)status;
        }
    }
}

static nghttp2_session *peer(const struct stream *stream, enum side side)
{
    return stream->streams->peers[side];
}

static void reset(const struct stream *stream, enum side side, uint32_t code)
{
    if (stream->ends[side].is_open)
        nghttp2_submit_rst_stream(peer(stream, side), NGHTTP2_FLAG_NONE, stream->ends[side].id, code);
}

static void wake(const struct stream *stream, enum side side)
{
    if (stream->ends[side].is_open)
        nghttp2_session_resume_data(peer(stream, side), stream->ends[side].id);
}

static void give_credit(struct stream *stream, enum side from, size_t len)
{
    buf_consume(&stream->ends[from].received, len);
    queued_bytes -= len;
    nghttp2_session_consume_stream(peer(stream, from), stream->ends[from].id, len);
}

/* The server may be far, so a download that is being read gets a wider window, while there is one to give. */
static void note_download(struct stream *stream, size_t len)
{
    stream->downloaded_bytes += len;
    if (stream->is_wide || stream->downloaded_bytes < LIMIT_STREAM_WINDOW_BYTES / 2 ||
        stream->streams->wide_count == LIMIT_WIDE_STREAMS || !stream->ends[SERVER].is_open)
        return;
    stream->is_wide = true;
    stream->streams->wide_count++;
    nghttp2_session_set_local_window_size(peer(stream, SERVER), NGHTTP2_FLAG_NONE, stream->ends[SERVER].id,
                                          LIMIT_WIDE_WINDOW_BYTES);
}

static void drop_received(struct stream *stream, enum side from)
{
    give_credit(stream, from, buf_len(&stream->ends[from].received));
    buf_free(&stream->ends[from].received);
}

static bool has_room(struct stream *stream, size_t len)
{
    if (queued_bytes + len <= LIMIT_QUEUED_BYTES)
        return true;
    report_limit(stream->streams->session->connection->gateway,
                 "reset an HTTP/2 stream: %zu MiB are waiting to be read, which is the limit",
                 LIMIT_QUEUED_BYTES / MIB);
    stream->is_refused = true;
    reset(stream, GUEST, NGHTTP2_ENHANCE_YOUR_CALM);
    reset(stream, SERVER, NGHTTP2_CANCEL);
    return false;
}

struct stream *stream_new(struct streams *streams, int32_t id)
{
    if (streams->count == LIMIT_STREAMS) {
        report_limit(streams->session->connection->gateway,
                     "refused an HTTP/2 stream: %d are open on its connection, which is the limit", LIMIT_STREAMS);
        nghttp2_submit_rst_stream(streams->peers[GUEST], NGHTTP2_FLAG_NONE, id, NGHTTP2_REFUSED_STREAM);
        return NULL;
    }

    struct stream *stream = calloc(1, sizeof(*stream));
    if (!stream) {
        session_fail(streams->session);
        return NULL;
    }
    stream->streams = streams;
    stream->exchange.session = streams->session;
    stream->ends[GUEST] = (struct stream_end){ .id = id, .is_open = true };
    nghttp2_session_set_stream_user_data(streams->peers[GUEST], id, stream);
    LIST_INSERT_HEAD(&streams->list, stream, entry);
    streams->count++;
    return stream;
}

void stream_free(struct stream *stream)
{
    for (enum side side = GUEST; side <= SERVER; side++) {
        if (buf_len(&stream->ends[side].received))
            drop_received(stream, side);
        buf_free(&stream->ends[side].received);
        buf_free(&stream->ends[side].filtered);
        buf_free(&stream->ends[side].trailers);
    }
    queued_bytes -= stream->head_bytes;
    exchange_reset(&stream->exchange);
    LIST_REMOVE(stream, entry);
    stream->streams->count--;
    stream->streams->wide_count -= stream->is_wide;
    free(stream);
}

size_t streams_count_held(const struct streams *streams)
{
    size_t bytes = 0;

    for (const struct stream *stream = LIST_FIRST(&streams->list); stream; stream = LIST_NEXT(stream, entry)) {
        const struct stream_end *from = &stream->ends[GUEST];

        if (stream->ends[SERVER].is_open && !stream->ends[SERVER].was_answered)
            bytes += buf_len(&from->received) + buf_len(&from->filtered) + from->has_ended;
        else if (!stream->is_refused && exchange_is_held(&stream->exchange, false))
            bytes += exchange_count_held(&stream->exchange);
    }
    return bytes;
}

/* Filters until there are `wanted` bytes. Returns 1 if it stopped short only to let others have a turn. */
static int run_filter(struct stream *stream, enum side from, size_t wanted)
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

static bool send_trailers(struct stream *stream, enum side from)
{
    AUTO_HEAD struct http_head trailers;
    struct field_list list;

    list.count = 0;
    read_block(buf_span(&stream->ends[from].trailers), &trailers);
    exchange_take_trailers(&stream->exchange, &trailers, from == SERVER);
    list_add_fields(&list, &trailers);
    if (trailers.scratch.failed)
        session_fail(stream->streams->session);
    return !trailers.scratch.failed &&
           nghttp2_submit_trailer(peer(stream, other_side(from)), stream->ends[other_side(from)].id, list.items,
                                  list.count) == 0;
}

static void refuse(struct stream *stream);

static ssize_t read_data(nghttp2_session *to, int32_t id, uint8_t *out, size_t room, uint32_t *flags,
                         nghttp2_data_source *source, void *context)
{
    struct stream *stream = source->ptr;
    enum side from = to == peer(stream, GUEST) ? SERVER : GUEST;
    struct stream_end *end = &stream->ends[from];
    int r = run_filter(stream, from, room);

    (void)context;
    if (r < 0) {
        if (r == -ENOMEM)
            session_fail(stream->streams->session);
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

static void send_response(struct stream *stream, const struct http_head *head, bool has_data)
{
    nghttp2_data_provider provider = { .source.ptr = stream, .read_callback = read_data };
    struct field_list list;
    char digits[HTTP_STATUS_DIGITS];
    int r;

    list.count = 0;
    list_add(&list, SPAN(":status"), http_head_status(head, digits), false);
    list_add_fields(&list, head);
    stream->ends[SERVER].has_head = head->status >= 200;
    if (head->status >= 200)
        r = nghttp2_submit_response(peer(stream, GUEST), stream->ends[GUEST].id, list.items, list.count,
                                    has_data ? &provider : NULL);
    else
        r = nghttp2_submit_headers(peer(stream, GUEST), NGHTTP2_FLAG_NONE, stream->ends[GUEST].id, NULL, list.items,
                                   list.count, NULL);
    if (r < 0)
        reset(stream, GUEST, NGHTTP2_INTERNAL_ERROR);
}

static void refuse(struct stream *stream)
{
    struct stream_end *end = &stream->ends[SERVER];
    AUTO_HEAD struct http_head head;

    http_head_init(&head);
    head.status = stream->exchange.refusal_status;
    http_head_add(&head, SPAN("content-type"), SPAN("text/plain"));
    buf_printf(&end->filtered, "hushbox: %s\n", buf_string(&stream->exchange.refusal));
    stream->is_refused = end->has_ended = end->is_finished = true;
    /* A guest may not read the answer until it has sent its whole body. */
    if (buf_len(&stream->ends[GUEST].received))
        drop_received(stream, GUEST);
    for (enum side side = GUEST; side <= SERVER; side++)
        if (exchange_is_held(&stream->exchange, side == SERVER))
            held_drop(&stream->exchange.held[side == SERVER]);
    reset(stream, SERVER, NGHTTP2_CANCEL);
    send_response(stream, &head, !stream->exchange.is_head);
}

static void send_continue(struct stream *stream)
{
    AUTO_HEAD struct http_head head;

    http_head_init(&head);
    head.status = 100;
    send_response(stream, &head, false);
}

static void send_request(struct stream *stream, struct http_head *head, bool has_body)
{
    nghttp2_data_provider provider = { .source.ptr = stream, .read_callback = read_data };
    struct field_list list;

    http_head_remove(head, "host");
    list.count = 0;
    list_add(&list, SPAN(":method"), head->method, false);
    list_add(&list, SPAN(":scheme"), span_of(stream->streams->session->server.ssl ? "https" : "http"), false);
    list_add(&list, SPAN(":authority"), head->authority, false);
    list_add(&list, SPAN(":path"), head->target, head->target_holds_secret);
    list_add_fields(&list, head);

    int32_t id = stream->streams->session->server.input_end
                     ? -1
                     : nghttp2_submit_request(peer(stream, SERVER), NULL, list.items, list.count,
                                              has_body ? &provider : NULL, stream);
    if (id > 0)
        stream->ends[SERVER] = (struct stream_end){ .id = id, .is_open = true };
    else
        reset(stream, GUEST, NGHTTP2_REFUSED_STREAM);
}

static void hold_received(struct stream *stream, enum side from);

static void obey(struct stream *stream, enum side from, enum hook_verdict verdict, struct http_head *head)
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
            send_continue(stream);
        hold_received(stream, from);
    }
}

static void resume(struct stream *stream, enum side from)
{
    struct exchange *exchange = &stream->exchange;

    obey(stream, from, exchange_resume(exchange, from == SERVER), &exchange->held[from == SERVER]->head);
}

/* A body that the exchange collects gets its credit at once. While a hook waits, the sender gets none. */
static void hold_received(struct stream *stream, enum side from)
{
    int r;

    if (!exchange_wants_body(&stream->exchange, from == SERVER) || !stream->ends[GUEST].is_open)
        return;
    while ((r = run_filter(stream, from, SIZE_MAX)) > 0)
        continue;
    if (r == -EPERM)
        refuse(stream);
    else if (r < 0)
        session_fail(stream->streams->session);
    else if (stream->ends[from].is_finished)
        resume(stream, from);
}

void stream_resume(struct exchange *exchange, bool of_response)
{
    struct stream *stream = (struct stream *)(void *)((char *)exchange - offsetof(struct stream, exchange));

    if (!stream->is_refused && stream->ends[GUEST].is_open)
        resume(stream, of_response ? SERVER : GUEST);
}

static void take_head(struct stream *stream, enum side from, struct span block, bool ends_stream)
{
    struct exchange *exchange = &stream->exchange;
    AUTO_HEAD struct http_head head;
    enum hook_verdict verdict;

    read_block(block, &head);
    stream->ends[GUEST].has_head = true;
    stream->ends[from].has_data = !ends_stream;
    if (block.len == 0)
        verdict = from == GUEST ? exchange_refuse_request(exchange, 431, REASON_HEAD_TOO_LARGE)
                                : exchange_refuse_response(exchange, REASON_HEAD_TOO_LARGE);
    else if (from == GUEST)
        verdict = exchange_take_request(exchange, &head, !ends_stream);
    else
        verdict = exchange_take_response(
            exchange, &head, !ends_stream && !exchange->is_head && head.status != 204 && head.status != 304);
    obey(stream, from, verdict, &head);
}

void stream_take_fields(struct stream *stream, enum side from, struct span block, bool ends_stream)
{
    if (stream->is_refused || !has_room(stream, block.len))
        return;
    stream->head_bytes += block.len;
    queued_bytes += block.len;
    if (!stream->ends[from].has_head) {
        if (stream->ends[GUEST].is_open)
            take_head(stream, from, block, ends_stream);
    } else if (block.len) {
        buf_add(&stream->ends[from].trailers, block);
        if (stream->ends[from].trailers.failed)
            session_fail(stream->streams->session);
    }
}

void stream_take_data(struct stream *stream, enum side from, struct span data)
{
    struct stream_end *end = &stream->ends[from];
    bool has_reader = stream->ends[other_side(from)].is_open || exchange_is_held(&stream->exchange, false);

    if (!stream->is_refused && has_reader && has_room(stream, data.len)) {
        buf_add(&end->received, data);
        if (!end->received.failed) {
            queued_bytes += data.len;
            wake(stream, other_side(from));
            hold_received(stream, from);
            return;
        }
        session_fail(stream->streams->session);
    }
    nghttp2_session_consume_stream(peer(stream, from), end->id, data.len);
}

void stream_take_end(struct stream *stream, enum side from)
{
    if (stream->is_refused)
        return;
    stream->ends[from].has_ended = true;
    wake(stream, other_side(from));
    hold_received(stream, from);
}

/* With the response complete and nobody left to read the request, the guest need not send the rest of it. */
static void stop_upload_if_unheard(const struct stream *stream)
{
    const struct stream_end *guest = &stream->ends[GUEST];

    if (guest->is_open && guest->was_answered && !stream->ends[SERVER].is_open &&
        nghttp2_session_get_stream_remote_close(peer(stream, GUEST), guest->id) == 0 && !stream->is_refused)
        reset(stream, GUEST, NGHTTP2_NO_ERROR);
}

void stream_note_answered(struct stream *stream, enum side side)
{
    stream->ends[side].was_answered = true;
    if (side == GUEST)
        stop_upload_if_unheard(stream);
}

void stream_note_closed(struct stream *stream, enum side side, uint32_t code)
{
    struct stream_end *end = &stream->ends[side];

    end->is_open = false;
    if (!stream->ends[other_side(side)].is_open) {
        stream_free(stream);
        return;
    }
    if (buf_len(&stream->ends[other_side(side)].received))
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
