/* gRPC, WebSocket and AWS's events: what comes out never holds the value, and is still well framed. */
#include "base/wire.h"
#include "scrubbing.h"

static struct filter filter_of(bool is_grpc)
{
    return (struct filter){ .stream = { scrubber(), .fixed = is_grpc },
                            .framing = is_grpc ? FRAMING_GRPC : FRAMING_WEBSOCKET,
                            .message_encoding = "deflate" };
}

/* By what a client would read: a frame's length may happen to be the value's first byte. */
static bool message_holds_value(struct span frames)
{
    AUTO_BUF struct buf data = { 0 };
    AUTO_BUF struct buf control = { 0 };

    for (struct reader reader = reader_of(frames); reader.rest.len;) {
        uint8_t first = wire_get_u8(&reader), second = wire_get_u8(&reader), mask[4] = { 0 };
        uint64_t len = second & 0x7f;
        struct buf *message = first & 0x08 ? &control : &data;

        len = len == 126 ? wire_get_u16(&reader) : len == 127 ? wire_get_u64(&reader) : len;
        for (size_t i = 0; i < sizeof(mask) && (second & 0x80); i++)
            mask[i] = wire_get_u8(&reader);
        REQUIRE(!reader.failed && len <= reader.rest.len);
        for (size_t i = 0; i < len; i++)
            buf_add_char(message, (char)(wire_get_u8(&reader) ^ mask[i % sizeof(mask)]));
        if (span_contains(buf_span(message), SPAN(VALUE)))
            return true;
        if (first & 0x80)
            buf_clear(message);
    }
    return false;
}

static bool holds_value(const struct buf *output, bool is_grpc)
{
    return is_grpc ? span_contains(buf_span(output), SPAN(VALUE)) : message_holds_value(buf_span(output));
}

/* A message cannot end inside a value, as no text passes for the next one's length. */
static void fuzz_aws_events(struct span text, size_t step)
{
    struct filter filter = { .stream = { scrubber(), .fixed = true }, .framing = FRAMING_AWS_EVENTS },
                  same_filter = filter;
    AUTO_BUF struct buf whole = { 0 };
    AUTO_BUF struct buf pieces = { 0 };
    int r = filter_all(&filter, text, SIZE_MAX, &whole);

    REQUIRE(filter_all(&same_filter, text, step, &pieces) == r);
    REQUIRE(!span_contains(buf_span(&whole), SPAN(VALUE)) && !span_contains(buf_span(&pieces), SPAN(VALUE)));
    REQUIRE(r < 0 || (buf_len(&whole) == text.len && buf_len(&pieces) == text.len));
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

    REQUIRE(message_holds_value(SPAN("\x81\x12" VALUE)));
    expand_marks(span_head(input, 512), &text);
    fuzz_aws_events(buf_span(&text), 1U + settings / 2);

    int r = filter_all(&filters[0], buf_span(&text), SIZE_MAX, &whole);
    REQUIRE(filter_all(&filters[1], buf_span(&text), 1U + settings / 2, &pieces) == r);
    REQUIRE(!holds_value(&whole, is_grpc) && !holds_value(&pieces, is_grpc));
    /* WebSocket's fragments and masks may differ. gRPC has no freedom, but a value may have been taken for a length. */
    if (r == 0 && is_grpc)
        REQUIRE(same(&whole, &pieces));
    if (r == 0 && !is_grpc)
        REQUIRE(filter_all(&filters[2], buf_span(&pieces), SIZE_MAX, &again) == 0);
}
