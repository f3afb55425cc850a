#include "gateway/scrub/filter.h"

#define PIECE_BYTES (64 * KIB)

void filter_free(struct filter *filter)
{
    replace_stream_free(&filter->stream);
    encoded_free(filter->encoded);
    decoder_free(filter->message_decoder);
    buf_free(&filter->piece);
    buf_free(&filter->websocket.control);
    *filter = (struct filter){ 0 };
}

bool filter_gather_header(struct filter *filter, struct span *in, size_t len)
{
    for (; filter->header_len < len && in->len; *in = span_skip(*in, 1))
        filter->header[filter->header_len++] = in->data[0];
    return filter->header_len >= len;
}

/* Takes a bounded amount from `in`, which is not encoded as a whole. */
static int run_plain(struct filter *filter, struct span *in, struct buf *out)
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
    return filter->encoded ? encoded_run(filter->encoded, in, out) : run_plain(filter, in, out);
}

int filter_finish(struct filter *filter, struct buf *out)
{
    if (filter->encoded)
        return encoded_finish(filter->encoded, out);
    if (filter->header_len || filter->websocket.in_message)
        return -EBADMSG;
    if (filter_is_active(filter))
        replace_flush(&filter->stream, out);
    return buf_status(out);
}
