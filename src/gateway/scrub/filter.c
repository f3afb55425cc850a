#include "gateway/scrub/filter.h"

#define PIECE_BYTES (64 * KIB)

void filter_free(struct filter *filter)
{
    replace_stream_free(&filter->stream);
    decoder_free(filter->decoder);
    decoder_free(filter->message_decoder);
    buf_free(&filter->piece);
    buf_free(&filter->websocket.control);
    buf_free(&filter->decoded);
    *filter = (struct filter){ 0 };
}

bool filter_gather_header(struct filter *filter, struct span *in, size_t len)
{
    for (; filter->header_len < len && in->len; *in = span_skip(*in, 1))
        filter->header[filter->header_len++] = in->data[0];
    return filter->header_len >= len;
}

/* Takes a bounded amount from `in`, which is not encoded as a whole. */
static int run_decoded(struct filter *filter, struct span *in, struct buf *out)
{
    struct span piece = span_head(*in, PIECE_BYTES), left = piece;
    int r = 0;

    if (filter_is_active(filter) && filter->framing == FRAMING_GRPC) {
        r = grpc_filter(filter, &left, out);
        piece.len -= left.len;
    } else if (!filter_is_active(filter)) {
        buf_add(out, piece);
    } else if (filter->framing == FRAMING_WEBSOCKET) {
        r = websocket_filter(filter, piece, out);
    } else {
        replace_feed(&filter->stream, piece, out);
    }
    *in = span_skip(*in, piece.len);
    return r < 0 ? r : buf_status(out);
}

int filter_run(struct filter *filter, struct span *in, struct buf *out)
{
    if (!filter->decoder)
        return run_decoded(filter, in, out);
    if (buf_len(&filter->decoded) == 0) {
        buf_clear(&filter->decoded);
        int more = decoder_run(filter->decoder, in, &filter->decoded);
        if (more < 0)
            return more;
        filter->decoder_has_more = more;
    }
    struct span decoded = buf_span(&filter->decoded);
    int r = run_decoded(filter, &decoded, out);

    buf_consume(&filter->decoded, buf_len(&filter->decoded) - decoded.len);
    return r < 0 ? r : decoded.len || filter->decoder_has_more;
}

int filter_finish(struct filter *filter, struct buf *out)
{
    if ((filter->decoder && !decoder_is_complete(filter->decoder)) || filter->header_len ||
        filter->websocket.in_message)
        return -EBADMSG;
    if (filter_is_active(filter))
        replace_flush(&filter->stream, out);
    return buf_status(out);
}
