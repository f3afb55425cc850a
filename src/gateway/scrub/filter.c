#include "gateway/scrub/filter.h"

#include "base/secret.h"
#include "base/wire.h"
#include "gateway/limits.h"

#include <zlib.h>

#define PIECE_BYTES (64 * KIB)

/* gRPC */
#define ENVELOPE_BYTES 5
#define FLAG_COMPRESSED 1

/* AWS's event streams. A message's length counts the prelude, which it is the start of, and the CRC. */
#define EVENT_PRELUDE_BYTES 12
#define EVENT_CRC_BYTES 4
/* Above what AWS allows. It also keeps text from passing for a length, so that no message can end inside a value. */
#define EVENT_MAX_BYTES (32 * MIB)

/* WebSocket */
#define FLAG_FINAL 0x80
#define FLAGS_RESERVED 0x70
#define OPCODE_MASK 0x0f
#define OPCODE_CONTROL 0x08
#define FLAG_MASKED 0x80
#define LENGTH_16 126
#define LENGTH_64 127
#define MASK_BYTES 4
/* A longer frame is passed on in fragments. */
#define FRAGMENT_BYTES (256 * KIB)

void filter_free(struct filter *filter)
{
    replace_stream_free(&filter->stream);
    encoded_free(filter->encoded);
    decoder_free(filter->message_decoder);
    buf_free(&filter->piece);
    buf_free(&filter->websocket.control);
    *filter = (struct filter){ 0 };
}

/* Takes from `in` until the header has `len` bytes. Returns false if `in` ran out first. */
static bool gather_header(struct filter *filter, struct span *in, size_t len)
{
    for (; filter->header_len < len && in->len; *in = span_skip(*in, 1))
        filter->header[filter->header_len++] = in->data[0];
    return filter->header_len >= len;
}

static int begin_message(struct filter *filter, struct buf *out)
{
    struct reader reader = reader_of(span_make(filter->header, ENVELOPE_BYTES));
    bool is_compressed = wire_get_u8(&reader) & FLAG_COMPRESSED;

    filter->payload_left = wire_get_u32(&reader);
    filter->in_payload = true;
    /* Servers set no other flags. */
    if (filter->header[0] & 0x7c)
        return -EBADMSG;
    /* In a body that only claims to be gRPC, a value may start among these bytes. */
    if (!is_compressed)
        replace_feed(&filter->stream, span_make(filter->header, ENVELOPE_BYTES), out);
    else if (!(filter->message_decoder = decoder_new(span_of(filter->message_encoding))))
        return -EBADMSG;
    return 0;
}

static int inflate_payload(struct filter *filter, struct span payload)
{
    int more = 0;

    while ((payload.len || more) && more >= 0 && buf_len(&filter->piece) <= LIMIT_COMPRESSED_MESSAGE_BYTES)
        more = decoder_run(filter->message_decoder, &payload, &filter->piece);
    return more < 0 ? more : buf_len(&filter->piece) > LIMIT_COMPRESSED_MESSAGE_BYTES ? -EMSGSIZE : 0;
}

static int end_message(struct filter *filter, struct buf *out)
{
    if (filter->message_decoder) {
        if (!decoder_is_complete(filter->message_decoder))
            return -EBADMSG;
        decoder_free(TAKE(filter->message_decoder));
        wire_put_u8(out, (uint8_t)(filter->header[0] & ~FLAG_COMPRESSED));
        wire_put_u32(out, (uint32_t)buf_len(&filter->piece));
        replace_feed(&filter->stream, buf_span(&filter->piece), out);
        buf_free(&filter->piece);
    }
    replace_flush(&filter->stream, out);
    filter->in_payload = false;
    filter->header_len = 0;
    return 0;
}

/*
 * Filters gRPC's messages, and Connect's, which have the same envelope. Nothing is held back past the end of a message,
 * or a conversation would stall. A compressed message is passed on uncompressed, which every client must accept, and
 * ends the call, as a few bytes can inflate to many.
 */
static int grpc_filter(struct filter *filter, struct span *in, struct buf *out)
{
    int r = 0;

    for (bool is_compressed = false; in->len && r == 0 && !is_compressed;) {
        if (!filter->in_payload && (!gather_header(filter, in, ENVELOPE_BYTES) || (r = begin_message(filter, out)) < 0))
            break;
        struct span payload = span_head(*in, filter->payload_left);

        *in = span_skip(*in, payload.len);
        filter->payload_left -= payload.len;
        is_compressed = filter->message_decoder;
        if (is_compressed)
            r = inflate_payload(filter, payload);
        else
            replace_feed(&filter->stream, payload, out);
        if (r == 0 && filter->payload_left == 0)
            r = end_message(filter, out);
    }
    return r;
}

static void feed_event(struct filter *filter, struct span bytes, bool is_crc, struct buf *out)
{
    size_t start = buf_len(out);

    replace_feed(&filter->stream, bytes, out);
    if (is_crc)
        replace_flush(&filter->stream, out);
    if (out->failed)
        return;

    size_t end = buf_len(out) - (is_crc ? EVENT_CRC_BYTES : 0);
    filter->event.crc = (uint32_t)crc32_z(filter->event.crc, (const uint8_t *)buf_string(out) + start, end - start);
    /* The server's CRC would fail the client, and would tell it something of the value. */
    if (is_crc && filter->stream.replaced != filter->event.replaced_before) {
        buf_truncate(out, end);
        wire_put_u32(out, filter->event.crc);
    }
}

/* As grpc_filter(). No CRC is checked: a guest could have one lie over a value, and learn from the outcome. */
static int event_filter(struct filter *filter, struct span in, struct buf *out)
{
    while (in.len) {
        if (!filter->in_payload) {
            if (!gather_header(filter, &in, EVENT_PRELUDE_BYTES))
                break;

            struct reader prelude = reader_of(span_make(filter->header, EVENT_PRELUDE_BYTES));
            uint32_t len = wire_get_u32(&prelude);
            if (len < EVENT_PRELUDE_BYTES + EVENT_CRC_BYTES || len > EVENT_MAX_BYTES)
                return -EBADMSG;
            filter->payload_left = len - EVENT_PRELUDE_BYTES - EVENT_CRC_BYTES;
            filter->in_payload = true;
            filter->header_len = 0;
            filter->event.crc = 0;
            filter->event.replaced_before = filter->stream.replaced;
            feed_event(filter, span_make(filter->header, EVENT_PRELUDE_BYTES), false, out);
        }
        struct span payload = span_head(in, filter->payload_left);

        in = span_skip(in, payload.len);
        filter->payload_left -= payload.len;
        feed_event(filter, payload, false, out);
        if (gather_header(filter, &in, EVENT_CRC_BYTES)) {
            feed_event(filter, span_make(filter->header, EVENT_CRC_BYTES), true, out);
            filter->in_payload = false;
            filter->header_len = 0;
        }
    }
    return 0;
}

static bool is_masked(const struct filter *filter)
{
    return filter->header[1] & FLAG_MASKED;
}

static bool is_control(const struct filter *filter)
{
    return filter->header[0] & OPCODE_CONTROL;
}

static size_t header_bytes(const struct filter *filter)
{
    int length = filter->header[1] & ~FLAG_MASKED & 0xff;

    return 2U + (length == LENGTH_16 ? 2 : length == LENGTH_64 ? 8 : 0) + (is_masked(filter) ? MASK_BYTES : 0);
}

static void add_masked(struct buf *out, struct span bytes, const char *mask, uint64_t position)
{
    char *room = buf_reserve(out, bytes.len);

    for (size_t i = 0; room && i < bytes.len; i++)
        room[i] = (char)(bytes.data[i] ^ mask[(position + i) % MASK_BYTES]);
    if (room)
        buf_commit(out, bytes.len);
}

static void write_frame(struct buf *out, uint8_t first, bool masked, struct buf *payload)
{
    size_t len = buf_len(payload);
    char mask[MASK_BYTES];

    wire_put_u8(out, first);
    wire_put_u8(out, (uint8_t)((masked ? FLAG_MASKED : 0) | (len < LENGTH_16     ? len
                                                             : len <= UINT16_MAX ? LENGTH_16
                                                                                 : LENGTH_64)));
    if (len > UINT16_MAX)
        wire_put_u64(out, len);
    else if (len >= LENGTH_16)
        wire_put_u16(out, (uint16_t)len);
    if (masked) {
        out->failed |= random_fill(mask, sizeof(mask)) < 0;
        buf_add(out, span_make(mask, sizeof(mask)));
        add_masked(out, buf_span(payload), mask, 0);
    } else {
        buf_add(out, buf_span(payload));
    }
    out->failed |= payload->failed;
    buf_clear(payload);
}

static void write_fragment(struct filter *filter, bool final, struct buf *out)
{
    write_frame(out, (uint8_t)((final ? FLAG_FINAL : 0) | filter->websocket.opcode), is_masked(filter), &filter->piece);
    filter->websocket.opcode = 0;
}

static int begin_frame(struct filter *filter)
{
    struct reader reader = reader_of(span_make(filter->header, filter->header_len));
    uint8_t first = wire_get_u8(&reader), length = wire_get_u8(&reader) & 0x7f, opcode = first & OPCODE_MASK;

    filter->payload_left = length == LENGTH_16   ? wire_get_u16(&reader)
                           : length == LENGTH_64 ? wire_get_u64(&reader)
                                                 : length;
    filter->payload_seen = 0;
    filter->in_payload = true;
    if ((first & FLAGS_RESERVED) || filter->payload_left > INT64_MAX)
        return -EBADMSG;
    if (is_control(filter))
        return (first & FLAG_FINAL) && filter->payload_left < LENGTH_16 ? 0 : -EBADMSG;
    if (filter->websocket.in_message != (opcode == 0))
        return -EBADMSG;
    if (opcode) {
        filter->websocket.opcode = opcode;
        filter->websocket.has_content = false;
    }
    filter->websocket.in_message = true;
    return 0;
}

static void choose_replacer(struct filter *filter, struct span payload)
{
    if (!filter->json_replacer || filter->websocket.has_content || (payload = span_trim(payload)).len == 0)
        return;
    filter->websocket.has_content = true;
    if (!filter->websocket.plain_replacer)
        filter->websocket.plain_replacer = filter->stream.replacer;
    filter->stream.replacer =
        ascii_in(payload.data[0], "{[\"") ? filter->json_replacer : filter->websocket.plain_replacer;
}

static void take_payload(struct filter *filter, struct span payload, struct buf *out)
{
    AUTO_BUF struct buf unmasked = { 0 };

    filter->payload_left -= payload.len;
    if (is_masked(filter)) {
        add_masked(&unmasked, payload, filter->header + filter->header_len - MASK_BYTES, filter->payload_seen);
        out->failed |= unmasked.failed;
        filter->payload_seen += payload.len;
        payload = buf_span(&unmasked);
    }
    if (is_control(filter)) {
        buf_add(&filter->websocket.control, payload);
        return;
    }
    choose_replacer(filter, payload);
    replace_feed(&filter->stream, payload, &filter->piece);
    if (filter->payload_left && buf_len(&filter->piece) >= FRAGMENT_BYTES)
        write_fragment(filter, false, out);
}

static void end_control_frame(struct filter *filter, struct buf *out)
{
    /* Control frames have a size limit, so they keep their length. Nothing is swapped into a client's. */
    AUTO(replace_stream_free) struct replace_stream stream = { filter->stream.replacer, .fixed = true };
    AUTO_BUF struct buf clean = { 0 };
    bool is_swap = filter->json_replacer;

    clean.failed = filter->websocket.control.failed;
    if (!is_swap) {
        replace_feed(&stream, buf_span(&filter->websocket.control), &clean);
        replace_flush(&stream, &clean);
    }
    write_frame(out, (uint8_t)filter->header[0], is_masked(filter), is_swap ? &filter->websocket.control : &clean);
    buf_clear(&filter->websocket.control);
}

static void end_frame(struct filter *filter, struct buf *out)
{
    if (is_control(filter)) {
        end_control_frame(filter, out);
    } else if (filter->header[0] & FLAG_FINAL) {
        replace_flush(&filter->stream, &filter->piece);
        write_fragment(filter, true, out);
        filter->websocket.in_message = false;
    } else if (buf_len(&filter->piece)) {
        write_fragment(filter, false, out);
    }
    filter->in_payload = false;
    filter->header_len = 0;
}

/*
 * Filters WebSocket frames, in either direction. A message is searched as one stream, whatever its fragments, and is
 * written again in frames of the new length. No extension is ever agreed, so there is no compression to read.
 */
static int websocket_filter(struct filter *filter, struct span in, struct buf *out)
{
    while (in.len) {
        if (!filter->in_payload) {
            if (!gather_header(filter, &in, 2) || !gather_header(filter, &in, header_bytes(filter)))
                break;
            int r = begin_frame(filter);
            if (r < 0)
                return r;
        }
        struct span payload = span_head(in, filter->payload_left);

        in = span_skip(in, payload.len);
        take_payload(filter, payload, out);
        if (filter->payload_left == 0)
            end_frame(filter, out);
    }
    return 0;
}

int filter_run(struct filter *filter, struct span *in, struct buf *out)
{
    struct span piece = span_head(*in, PIECE_BYTES), left = piece;
    int r = 0;

    if (filter->encoded)
        return encoded_run(filter->encoded, in, out);
    if (!filter->stream.replacer) {
        buf_add(out, piece);
    } else if (filter->framing == FRAMING_GRPC) {
        r = grpc_filter(filter, &left, out);
        piece.len -= left.len;
    } else if (filter->framing == FRAMING_WEBSOCKET) {
        r = websocket_filter(filter, piece, out);
    } else if (filter->framing == FRAMING_AWS_EVENTS) {
        r = event_filter(filter, piece, out);
    } else {
        replace_feed(&filter->stream, piece, out);
    }
    *in = span_skip(*in, piece.len);
    return r < 0 ? r : buf_status(out);
}

int filter_finish(struct filter *filter, struct buf *out)
{
    if (filter->encoded)
        return encoded_finish(filter->encoded, out);
    if (filter->header_len || filter->in_payload || filter->websocket.in_message)
        return -EBADMSG;
    if (filter->stream.replacer)
        replace_flush(&filter->stream, out);
    return buf_status(out);
}
