/* What is scrubbed never holds the value, is the same for any chunking, and keeps its length if it must. */
#include "scrubbing.h"

static void fuzz(struct span input)
{
    uint8_t settings = take_byte(&input);
    struct replace_stream stream = { scrubber(), .fixed = settings & 1 };
    AUTO_BUF struct buf text = { 0 };
    AUTO_BUF struct buf whole = { 0 };
    AUTO_BUF struct buf pieces = { 0 };

    expand_marks(span_head(input, 512), &text);
    REQUIRE(filter_all(&(struct filter){ .stream = stream }, buf_span(&text), SIZE_MAX, &whole) == 0);
    REQUIRE(filter_all(&(struct filter){ .stream = stream }, buf_span(&text), 1U + settings / 2, &pieces) == 0);
    REQUIRE(!span_contains(buf_span(&whole), SPAN(VALUE)));
    REQUIRE(same(&whole, &pieces));
    REQUIRE(!stream.fixed || buf_len(&whole) == buf_len(&text));
}
