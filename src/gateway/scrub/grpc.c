/*
 * gRPC's messages, and Connect's, which have the same envelope. Nothing is held back past the end of one, or a
 * conversation would stall. A compressed one is passed on uncompressed, which every client must accept.
 */
#include "base/wire.h"
#include "gateway/limits.h"
#include "gateway/scrub/filter.h"

#define ENVELOPE_BYTES 5
#define FLAG_COMPRESSED 1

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

int grpc_filter(struct filter *filter, struct span *in, struct buf *out)
{
    int r = 0;

    for (bool is_compressed = false; in->len && r == 0 && !is_compressed;) {
        if (!filter->in_payload &&
            (!filter_gather_header(filter, in, ENVELOPE_BYTES) || (r = begin_message(filter, out)) < 0))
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
