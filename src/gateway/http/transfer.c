#include "gateway/http/transfer.h"

#define PIECES_PER_STEP 64

void transfer_free(struct transfer *transfer)
{
    buf_free(&transfer->piece);
}

static struct buf *filter_output(struct transfer *transfer)
{
    return transfer->writes_chunks ? &transfer->piece : &transfer->to->out;
}

static void write_piece(struct transfer *transfer)
{
    http1_write_chunk(&transfer->to->out, buf_span(&transfer->piece));
    buf_clear(&transfer->piece);
}

static enum transfer_result filter_failure(const struct transfer *transfer, int r)
{
    if (r != -ENOMEM)
        return r == -EPERM ? TRANSFER_REFUSED : TRANSFER_UNREADABLE;
    session_fail(transfer->exchange->session);
    return TRANSFER_CUT;
}

static enum transfer_result pass_data(struct transfer *transfer, struct span data)
{
    size_t offered = data.len;
    int r = exchange_pass_body(transfer->exchange, transfer->is_response, &data, filter_output(transfer));

    if (r < 0)
        return filter_failure(transfer, r);
    transfer->filter_has_more = r;
    transfer->body.left -= offered - data.len;
    buf_consume(&transfer->from->in, offered - data.len);
    write_piece(transfer);
    return TRANSFER_MOVED;
}

static enum transfer_result finish(struct transfer *transfer, const struct http_head *trailers)
{
    int r = exchange_pass_body(transfer->exchange, transfer->is_response, NULL, filter_output(transfer));

    if (r < 0)
        return filter_failure(transfer, r);
    if (transfer->writes_chunks) {
        write_piece(transfer);
        buf_add(&transfer->to->out, SPAN("0\r\n"));
        if (trailers)
            http1_write_fields(&transfer->to->out, trailers);
        buf_add(&transfer->to->out, SPAN("\r\n"));
    }
    return TRANSFER_DONE;
}

static enum transfer_result await_input(struct transfer *transfer)
{
    enum link_end end = transfer->from->input_end;

    transfer->from->is_starved = true;
    if (end == LINK_OPEN)
        return TRANSFER_WAITS;
    return transfer->body.kind == BODY_UNTIL_CLOSE && end != LINK_RESET ? finish(transfer, NULL) : TRANSFER_CUT;
}

static enum transfer_result pass_trailers(struct transfer *transfer)
{
    AUTO_HEAD struct http_head trailers;

    http_head_init(&trailers);
    ssize_t len = http1_parse_trailers(buf_span(&transfer->from->in), &trailers);
    if (len <= 0)
        return len < 0 ? TRANSFER_UNREADABLE : await_input(transfer);
    buf_consume(&transfer->from->in, (size_t)len);
    exchange_take_trailers(transfer->exchange, &trailers, transfer->is_response);
    return finish(transfer, &trailers);
}

static enum transfer_result pass_piece(struct transfer *transfer)
{
    struct buf *in = &transfer->from->in;
    struct span rest = buf_span(in);

    if (transfer->filter_has_more)
        return pass_data(transfer, SPAN(""));

    enum body_next next = http1_body_next(&transfer->body, &rest);
    buf_consume(in, buf_len(in) - rest.len);
    switch (next) {
    case BODY_DATA:
        return pass_data(transfer, span_head(rest, transfer->body.left));
    case BODY_NEEDS_MORE:
        return await_input(transfer);
    case BODY_TRAILERS:
        return exchange_wants_body(transfer->exchange, transfer->is_response) ? finish(transfer, NULL)
                                                                              : pass_trailers(transfer);
    case BODY_END:
        return finish(transfer, NULL);
    default:
        return TRANSFER_UNREADABLE;
    }
}

enum transfer_result transfer_step(struct transfer *transfer)
{
    int count = 0;

    for (; count < PIECES_PER_STEP && !link_is_full(transfer->to); count++) {
        enum transfer_result result = pass_piece(transfer);

        if (result == TRANSFER_WAITS)
            break;
        if (result != TRANSFER_MOVED)
            return result;
    }
    return count ? TRANSFER_MOVED : TRANSFER_WAITS;
}
