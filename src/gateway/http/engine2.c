/* HTTP/2 through the gateway: nghttp2 as a server to the guest and as a client to the server. */
#include "base/clock.h"
#include "base/wire.h"
#include "gateway/http/stream2.h"
#include "gateway/report.h"

/* This bounds only what is in flight. What waits here is bounded stream by stream. */
#define CONNECTION_WINDOW_BYTES (16 * MIB)
/* Frames that wait for a peer that does not read. */
#define MAX_WAITING_FRAMES (8 * LIMIT_STREAMS)

/* For this long after data has passed, the server is taken to be alive. */
#define FRESH_MS 1000

/* A peer sends one block of fields at a time. */
struct header_block {
    struct buf bytes;
    size_t field_count;
    bool is_too_large;
};

struct engine2 {
    struct streams streams;
    struct header_block blocks[2];
    uint32_t max_streams;
    uint64_t answered_ms; /* when the guest last got data */
    bool server_is_leaving, server_is_gone, has_said_goodbye;
};

static enum side side_of(const struct engine2 *engine, const nghttp2_session *peer)
{
    return peer == engine->streams.peers[GUEST] ? GUEST : SERVER;
}

static int on_begin_headers(nghttp2_session *peer, const nghttp2_frame *frame, void *context)
{
    struct engine2 *engine = context;
    struct header_block *block = &engine->blocks[side_of(engine, peer)];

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
    struct header_block *block = &engine->blocks[side_of(engine, peer)];

    (void)frame;
    block->is_too_large |=
        ++block->field_count > LIMIT_HEAD_FIELDS || buf_len(&block->bytes) + name_len + value_len > LIMIT_HEAD_BYTES;
    /* The rest is read, so that the refusal can be a response, but not for ever. */
    if (block->is_too_large)
        return block->field_count > 64 * LIMIT_HEAD_FIELDS ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
    wire_put_blob(&block->bytes, span_make(name, name_len));
    wire_put_blob(&block->bytes, span_make(value, value_len));
    wire_put_u8(&block->bytes, flags & NGHTTP2_NV_FLAG_NO_INDEX);
    if (block->bytes.failed)
        session_fail(engine->streams.session);
    return block->bytes.failed ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
}

/* A client that knows the server's limit opens another connection, where it would otherwise wait here. */
static void pass_on_stream_limit(struct engine2 *engine)
{
    uint32_t servers =
        nghttp2_session_get_remote_settings(engine->streams.peers[SERVER], NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
    nghttp2_settings_entry setting = { NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, MIN(servers, LIMIT_STREAMS) };

    if (setting.value != engine->max_streams)
        nghttp2_submit_settings(engine->streams.peers[GUEST], NGHTTP2_FLAG_NONE, &setting, 1);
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
    return nghttp2_submit_ping(engine->streams.peers[is_passed_on ? other_side(from) : from],
                               is_passed_on && !is_answer ? NGHTTP2_FLAG_NONE : NGHTTP2_FLAG_ACK, ping->opaque_data);
}

static int on_frame(nghttp2_session *peer, const nghttp2_frame *frame, void *context)
{
    struct engine2 *engine = context;
    enum side from = side_of(engine, peer);
    struct stream *stream = nghttp2_session_get_stream_user_data(peer, frame->hd.stream_id);
    const struct header_block *block = &engine->blocks[from];

    if (frame->hd.type == NGHTTP2_PING)
        return take_ping(engine, from, &frame->ping) < 0 ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
    if (from == SERVER && frame->hd.type == NGHTTP2_GOAWAY)
        engine->server_is_leaving = true;
    if (from == SERVER && frame->hd.type == NGHTTP2_SETTINGS)
        pass_on_stream_limit(engine);
    if (from == GUEST && frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST)
        stream = stream_new(&engine->streams, frame->hd.stream_id);
    if (stream && frame->hd.type == NGHTTP2_HEADERS) {
        if (block->is_too_large && stream->ends[from].has_head)
            return nghttp2_submit_rst_stream(peer, NGHTTP2_FLAG_NONE, frame->hd.stream_id, NGHTTP2_ENHANCE_YOUR_CALM);
        stream_take_fields(stream, from, block->is_too_large ? SPAN("") : buf_span(&block->bytes), ends_stream(frame));
    }
    if (stream && ends_stream(frame))
        stream_take_end(stream, from);
    return 0;
}

static int on_data(nghttp2_session *peer, uint8_t flags, int32_t id, const uint8_t *data, size_t len, void *engine)
{
    struct stream *stream = nghttp2_session_get_stream_user_data(peer, id);

    (void)flags;
    if (stream)
        stream_take_data(stream, side_of(engine, peer), span_make(data, len));
    return nghttp2_session_consume_connection(peer, len);
}

/* `why` is nghttp2's own text, never the peer's. */
static void report_breach(const struct engine2 *engine, enum side side, const char *why)
{
    report_connection_failure(engine->streams.session->connection,
                              "the %s broke HTTP/2's rules or limits (%s), which are %d streams, and %zu KiB of "
                              "headers with 64 KiB in one",
                              side == GUEST ? "client" : "server", why, LIMIT_STREAMS, LIMIT_HEAD_BYTES / KIB);
}

static int on_sent(nghttp2_session *peer, const nghttp2_frame *frame, void *context)
{
    struct engine2 *engine = context;
    struct stream *stream = ends_stream(frame) ? nghttp2_session_get_stream_user_data(peer, frame->hd.stream_id) : NULL;

    if (stream)
        stream_note_answered(stream, side_of(engine, peer));
    if (frame->hd.type == NGHTTP2_DATA && side_of(engine, peer) == GUEST)
        engine->answered_ms = clock_now_ms();
    if (frame->hd.type == NGHTTP2_GOAWAY && frame->goaway.error_code)
        report_breach(engine, side_of(engine, peer), nghttp2_http2_strerror(frame->goaway.error_code));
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
    struct stream *stream = nghttp2_session_get_stream_user_data(peer, id);

    if (stream) {
        nghttp2_session_set_stream_user_data(peer, id, NULL);
        stream_note_closed(stream, side_of(engine, peer), code);
    }
    return 0;
}

/* Both return 1 if anything moved, 0, or -1 if the peer cannot be spoken to any more. */

static int receive(struct engine2 *engine, nghttp2_session *peer, struct link *link)
{
    struct span bytes = buf_span(&link->in);
    ssize_t r = bytes.len ? nghttp2_session_mem_recv(peer, (const uint8_t *)bytes.data, bytes.len) : 0;

    buf_consume(&link->in, bytes.len);
    if (nghttp2_session_get_outbound_queue_size(peer) > MAX_WAITING_FRAMES)
        r = NGHTTP2_ERR_FLOODED;
    if (r < 0 && !engine->streams.session->has_failed)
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

/* Its session is not run again, so nothing calls back for these streams. */
static void lose_server(struct engine2 *engine)
{
    struct link *server = &engine->streams.session->server;

    engine->server_is_leaving = engine->server_is_gone = true;
    if (!server->input_end)
        server->input_end = LINK_RESET;
    for (struct stream *stream = LIST_FIRST(&engine->streams.list), *next; stream; stream = next) {
        next = LIST_NEXT(stream, entry);
        if (stream->ends[SERVER].is_open)
            stream_note_closed(stream, SERVER, NGHTTP2_INTERNAL_ERROR);
    }
}

/* After what is ready to go: nghttp2 would put it first, and some clients take no frame after it. */
static bool say_goodbye_if_due(struct engine2 *engine)
{
    nghttp2_session *guest = engine->streams.peers[GUEST];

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
    struct session *session = engine->streams.session;
    nghttp2_session *guest = engine->streams.peers[GUEST], *server = engine->streams.peers[SERVER];
    int from_guest = receive(engine, guest, &session->guest), from_server = 0, to_server = 0;

    if (!engine->server_is_gone) {
        if ((from_server = receive(engine, server, &session->server)) >= 0)
            to_server = transmit(session, server, &session->server);
        if (from_server < 0 || to_server < 0 || session->server.input_end || is_over(server))
            lose_server(engine);
    }
    int to_guest = from_guest < 0 ? 0 : transmit(session, guest, &session->guest);
    /* In the same write, so that a client does not retry a refused stream here. */
    if (from_guest >= 0 && to_guest >= 0 && say_goodbye_if_due(engine))
        to_guest = transmit(session, guest, &session->guest) < 0 ? -1 : 1;
    bool moved = from_guest || from_server || to_server || to_guest;

    if (from_guest < 0 || to_guest < 0)
        session_end(session, LINK_RESET);
    else if (!moved && !link_is_full(&session->server) && (session->guest.input_end || is_over(guest)) &&
             streams_count_held(&engine->streams) == 0)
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
    nghttp2_session **peer = &engine->streams.peers[side];
    nghttp2_mem allocator = { engine->streams.session, checked_malloc, checked_free, checked_calloc, checked_realloc };
    const nghttp2_settings_entry settings[] = {
        { NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, LIMIT_STREAM_WINDOW_BYTES },
        { NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, LIMIT_HEAD_BYTES },
        { side == GUEST ? NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS : NGHTTP2_SETTINGS_ENABLE_PUSH,
          side == GUEST ? LIMIT_STREAMS : 0 },
    };

    /* After a failure, nghttp2 leaves a pointer to what it has freed. */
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

    for (struct stream *stream = LIST_FIRST(&engine->streams.list), *next; stream; stream = next) {
        next = LIST_NEXT(stream, entry);
        stream_free(stream);
    }
    for (enum side side = GUEST; side <= SERVER; side++) {
        nghttp2_session_del(engine->streams.peers[side]);
        buf_free(&engine->blocks[side].bytes);
    }
    free(engine);
}

static void *start(struct session *session)
{
    struct engine2 *engine = calloc(1, sizeof(*engine));

    if (!engine)
        return NULL;
    engine->streams.session = session;
    engine->max_streams = LIMIT_STREAMS;
    if (open_peers(engine))
        return engine;
    engine_free(engine);
    return NULL;
}

static size_t count_held(const void *state)
{
    return streams_count_held(&((const struct engine2 *)state)->streams);
}

const struct engine http2_engine = { start, step, engine_free, count_held, stream_resume };
