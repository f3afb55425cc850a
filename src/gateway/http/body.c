/* The bodies of exchange.h: each goes through its filter, and then through the checks or the trimming that it needs. */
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

int exchange_pass_body(struct exchange *exchange, bool of_response, struct span *in, struct buf *out)
{
    if (of_response)
        return pass_download(exchange, in, out);
    return exchange_checks_upload(exchange) ? pass_checked_upload(exchange, in, out) : run(&exchange->upload, in, out);
}
