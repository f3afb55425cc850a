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

static void refuse(struct stream *stream, unsigned status);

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
            refuse(stream, 403);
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

static void refuse(struct stream *stream, unsigned status)
{
    struct stream_end *end = &stream->ends[SERVER];
    AUTO_HEAD struct http_head head;

    http_head_init(&head);
    head.status = status;
    http_head_add(&head, SPAN("content-type"), SPAN("text/plain"));
    buf_printf(&end->filtered, "hushbox: %s\n", buf_string(&stream->exchange.refusal));
    stream->is_refused = end->has_ended = end->is_finished = true;
    reset(stream, SERVER, NGHTTP2_CANCEL);
    send_response(stream, &head, !stream->exchange.is_head);
}

static void take_request(struct stream *stream, struct http_head *head, bool has_body)
{
    nghttp2_data_provider provider = { .source.ptr = stream, .read_callback = read_data };
    unsigned status = exchange_take_request(&stream->exchange, head, has_body);
    struct field_list list;

    if (status) {
        refuse(stream, status);
        return;
    }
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

static void take_response(struct stream *stream, struct http_head *head, bool ends_stream)
{
    bool has_body = !ends_stream && !stream->exchange.is_head && head->status != 204 && head->status != 304;
    unsigned status = exchange_take_response(&stream->exchange, head, has_body);

    if (status)
        refuse(stream, status);
    else
        send_response(stream, head, !ends_stream);
}

static void take_head(struct stream *stream, enum side from, struct span block, bool ends_stream)
{
    AUTO_HEAD struct http_head head;

    read_block(block, &head);
    stream->ends[GUEST].has_head = true;
    if (block.len == 0)
        refuse(stream, from == GUEST ? exchange_refuse_request(&stream->exchange, 431, REASON_HEAD_TOO_LARGE)
                                     : exchange_refuse_response(&stream->exchange, REASON_HEAD_TOO_LARGE));
    else if (from == GUEST)
        take_request(stream, &head, !ends_stream);
    else
        take_response(stream, &head, ends_stream);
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

    if (!stream->is_refused && stream->ends[other_side(from)].is_open && has_room(stream, data.len)) {
        buf_add(&end->received, data);
        if (!end->received.failed) {
            queued_bytes += data.len;
            wake(stream, other_side(from));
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
        if (end->has_head)
            wake(stream, GUEST);
        else
            reset(stream, GUEST, end->cut_code);
    }
}
