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

int filter_run(struct filter *filter, struct span *in, struct buf *out)
{
    /* A small compressed message can stand for a large one, so those are taken a little at a time. */
    struct span piece = span_head(*in, filter->message_encoding[0] ? KIB : PIECE_BYTES);
    int more = 0, r = 0;

    if (filter->decoder) {
        buf_clear(&filter->decoded);
        if ((more = decoder_run(filter->decoder, in, &filter->decoded)) < 0)
            return more;
        piece = buf_span(&filter->decoded);
    } else {
        *in = span_skip(*in, piece.len);
    }
    if (!filter_is_active(filter))
        buf_add(out, piece);
    else if (filter->framing == FRAMING_NONE)
        replace_feed(&filter->stream, piece, out);
    else
        r = (filter->framing == FRAMING_GRPC ? grpc_filter : websocket_filter)(filter, piece, out);
    return r < 0 ? r : out->failed ? -ENOMEM : more;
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
