/* gRPC and WebSocket: what comes out never holds the value, and is framed well enough to go through again. */
#include "scrubbing.h"

static struct filter filter_of(bool is_grpc)
{
    return (struct filter){ .stream = { scrubber(), .fixed = is_grpc },
                            .framing = is_grpc ? FRAMING_GRPC : FRAMING_WEBSOCKET,
                            .message_encoding = "deflate" };
}

static void fuzz(struct span input)
{
    uint8_t settings = take_byte(&input);
    bool is_grpc = settings & 1;
    struct filter filters[] = { filter_of(is_grpc), filter_of(is_grpc), filter_of(is_grpc) };
    AUTO_BUF struct buf text = { 0 };
    AUTO_BUF struct buf whole = { 0 };
    AUTO_BUF struct buf pieces = { 0 };
    AUTO_BUF struct buf again = { 0 };

    expand_marks(span_head(input, 512), &text);
    int r = filter_all(&filters[0], buf_span(&text), SIZE_MAX, &whole);
    REQUIRE(filter_all(&filters[1], buf_span(&text), 1U + settings / 2, &pieces) == r);
    REQUIRE(!span_contains(buf_span(&whole), SPAN(VALUE)) && !span_contains(buf_span(&pieces), SPAN(VALUE)));
    /* WebSocket's fragments and masks may differ. gRPC has no freedom, but a value may have been taken for a length. */
    if (r == 0 && is_grpc)
        REQUIRE(same(&whole, &pieces));
    if (r == 0 && !is_grpc)
        REQUIRE(filter_all(&filters[2], buf_span(&pieces), SIZE_MAX, &again) == 0);
}
