/*
 * The bodies of exchange.h: each goes through its filter, and then through the checks or the trimming that it needs.
 *
 * A request's body is held after its filter, so that a hook sees what the server will get. A response's is held before
 * its filter, so that a hook sees what the server sent, and what the hook leaves is still scrubbed.
 */
#include "gateway/http/exchange.h"
#include "gateway/http/write_back.h"

/* With a NULL `in`, the body has ended. */
static int run(struct filter *filter, struct span *in, struct buf *out)
{
    return in ? filter_run(filter, in, out) : filter_finish(filter, out);
}

static int refuse_upload(struct exchange *exchange, const char *reason)
{
    exchange_refuse_request(exchange, 403, reason);
    return -EPERM;
}

static int pass_checked_upload(struct exchange *exchange, struct span *in, struct buf *out)
{
    struct replace_stream *search = &exchange->placeholder_search;
    AUTO_BUF struct buf piece = { 0 };
    AUTO_BUF struct buf searched = { 0 };
    int r = run(&exchange->upload, in, &piece);

    if (r < 0)
        return r;

    const char *reason = override_body_take(&exchange->override_body, buf_span(&piece));
    if (reason || !in)
        override_body_free(&exchange->override_body);
    if (reason)
        return refuse_upload(exchange, reason);
    if (search->replacer)
        replace_feed(search, buf_span(&piece), &searched);
    if (search->replacer && !in)
        replace_flush(search, &searched);
    if (search->replaced)
        return refuse_upload(exchange, REASON_WRITE_BACK);
    buf_add(out, buf_span(search->replacer ? &searched : &piece));
    return searched.failed || out->failed ? -ENOMEM : r;
}

static int pass_download(struct exchange *exchange, struct span *in, struct buf *out)
{
    AUTO_BUF struct buf piece = { 0 };
    int r = run(&exchange->download, in, exchange->range.trims ? &piece : out);

    if (filter_has_replaced(&exchange->download))
        exchange_note_scrubbed(exchange);
    if (r < 0 && r != -ENOMEM) {
        exchange_refuse_response(exchange, r == -EPERM ? "a secret is in its compressed body, so it was cut; ask the "
                                                         "server for it without a Content-Encoding"
                                                       : REASON_BODY_CUT);
        return -EPERM;
    }
    if (r >= 0 && exchange->range.trims)
        buf_add(out, range_trim(&exchange->range, buf_span(&piece)));
    return r >= 0 && out->failed ? -ENOMEM : r;
}

static int pass(struct exchange *exchange, bool of_response, struct span *in, struct buf *out)
{
    if (of_response)
        return pass_download(exchange, in, out);
    return exchange_checks_upload(exchange) ? pass_checked_upload(exchange, in, out) : run(&exchange->upload, in, out);
}

static int refuse_held(struct exchange *exchange, bool of_response, int cause)
{
    const char *reason = cause == -EFBIG ? REASON_HELD_TOO_LARGE : REASON_HELD_TOO_MUCH;

    if (of_response)
        exchange_refuse_response(exchange, reason);
    else if (exchange->held[false]->is_for_hook)
        exchange_refuse_request(exchange, cause == -EFBIG ? 413 : 503, reason);
    else /* it was gathered since it was small, so only the swap can have made it large */
        exchange_refuse_request(exchange, 400, "a body has too many placeholders");
    return -EPERM;
}

static int hold(struct exchange *exchange, bool of_response, struct span *in)
{
    struct held *held = exchange->held[of_response];
    int r = of_response ? run(&(struct filter){ 0 }, in, &held->body) : pass(exchange, false, in, &held->body);

    if (r < 0)
        return r;
    if ((r = held_check_size(held)) < 0)
        return refuse_held(exchange, of_response, r);
    if (in)
        return 0;
    held->stage = HELD_WHOLE;
    held_correct_length(held);
    if (!of_response) { /* the swap and the checks are done, and must not run again when the body is released */
        filter_free(&exchange->upload);
        replace_stream_free(&exchange->placeholder_search);
        exchange->placeholder_search.replacer = NULL;
        exchange->override_body = (struct override_body){ 0 };
        exchange->upload_changes_length = false;
    }
    return held->head.scratch.failed ? -ENOMEM : 0;
}

static int pass_released(struct exchange *exchange, bool of_response, struct buf *out)
{
    struct buf *body = &exchange->held[of_response]->body;
    struct span rest = buf_span(body);
    int r = pass(exchange, of_response, &rest, out);

    buf_consume(body, buf_len(body) - rest.len);
    if (rest.len == 0)
        held_drop(&exchange->held[of_response]);
    return r < 0 ? r : r || rest.len;
}

int exchange_pass_body(struct exchange *exchange, bool of_response, struct span *in, struct buf *out)
{
    if (!exchange->held[of_response])
        return pass(exchange, of_response, in, out);
    return exchange_wants_body(exchange, of_response) ? hold(exchange, of_response, in)
                                                      : pass_released(exchange, of_response, out);
}
