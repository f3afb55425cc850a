/* A request's body is the same however its bytes arrive, and when it is written afresh in chunks. */
#include "fuzz.h"
#include "gateway/http/http1.h"

static enum body_next read_body(struct http1_body body, struct span input, size_t step, struct buf *out)
{
    for (struct span arrived = span_head(input, 0);;) {
        enum body_next next = http1_body_next(&body, &arrived);
        size_t to_come = (size_t)(input.data + input.len - arrived.data) - arrived.len;

        if (next == BODY_DATA) {
            struct span data = span_head(arrived, body.left);

            buf_add(out, data);
            body.left -= data.len;
            arrived = span_skip(arrived, data.len);
        } else if (next == BODY_NEEDS_MORE && to_come) {
            arrived.len += MIN(step, to_come);
        } else {
            return next;
        }
    }
}

static void fuzz(struct span input)
{
    size_t step = 1U + take_byte(&input) % 16;
    AUTO_HEAD struct http_head head;
    AUTO_BUF struct buf whole = { 0 };
    AUTO_BUF struct buf pieces = { 0 };
    AUTO_BUF struct buf written = { 0 };
    struct http1_body body;

    http_head_init(&head);
    ssize_t len = http1_parse_request(input, &head);
    if (len <= 0 || !http1_find_body(&head, &body))
        return;
    input = span_skip(input, (size_t)len);
    REQUIRE(read_body(body, input, SIZE_MAX, &whole) == read_body(body, input, step, &pieces) && same(&whole, &pieces));

    http1_write_chunk(&written, buf_span(&whole));
    buf_add_string(&written, "0\r\n");
    buf_clear(&pieces);
    REQUIRE(read_body((struct http1_body){ .kind = BODY_CHUNKED }, buf_span(&written), step, &pieces) == BODY_TRAILERS);
    REQUIRE(same(&whole, &pieces));
}
