/* A head that is written afresh parses to the same, and no part of a head is taken for a whole one or refused. */
#include "fuzz.h"
#include "gateway/http/http1.h"

typedef ssize_t parser(struct span bytes, struct http_head *head);

static void write_head(const struct http_head *head, struct buf *out)
{
    if (head->status)
        buf_printf(out, "HTTP/1.%d %u %.*s\r\n", !head->is_http10, head->status, SPAN_ARG(head->reason));
    else if (head->method.len)
        buf_printf(out, "%.*s %.*s HTTP/1.%d\r\n", SPAN_ARG(head->method),
                   SPAN_ARG(head->target.len ? head->target : head->authority), !head->is_http10);
    http1_write_fields(out, head);
    buf_add_string(out, "\r\n");
}

static void check(parser *parse, struct span input)
{
    AUTO_HEAD struct http_head head;
    AUTO_HEAD struct http_head again;
    AUTO_HEAD struct http_head part;
    AUTO_BUF struct buf written = { 0 };

    http_head_init(&head);
    http_head_init(&again);
    http_head_init(&part);
    ssize_t len = parse(input, &head);
    if (len <= 0)
        return;
    REQUIRE((size_t)len <= input.len && parse(span_head(input, (size_t)len - 1), &part) == 0);
    write_head(&head, &written);
    REQUIRE(parse(buf_span(&written), &again) == (ssize_t)buf_len(&written));
    REQUIRE(span_equal(head.method, again.method) && span_equal(head.target, again.target));
    REQUIRE(head.status == again.status && head.field_count == again.field_count);
    for (size_t i = 0; i < head.field_count; i++)
        REQUIRE(span_equal(head.fields[i].name, again.fields[i].name) &&
                span_equal(head.fields[i].value, again.fields[i].value));
}

static void fuzz(struct span input)
{
    check(http1_parse_request, input);
    check(http1_parse_response, input);
    check(http1_parse_trailers, input);
}
