/* What is scrubbed never holds the value, is the same for any chunking, and keeps its length if it must. */
#include "scrubbing.h"

/* That line is then passed on, whatever follows. */
static bool pauses_after_a_line(struct span text, size_t step)
{
    for (size_t at = step; at < text.len; at += step)
        if (ascii_in(text.data[at - 1 - (at > 1 && text.data[at - 1] == '\0')], "\r\n"))
            return true;
    return false;
}

static void fuzz(struct span input)
{
    uint8_t settings = take_byte(&input);
    struct replace_stream stream = { scrubber(), .fixed = settings & 1 };
    AUTO_BUF struct buf text = { 0 };
    AUTO_BUF struct buf whole = { 0 };
    AUTO_BUF struct buf pieces = { 0 };

    expand_marks(span_head(input, 512), &text);
    buf_truncate(&text, 600); /* each small piece is searched with all that is held, so more would be slow */
    REQUIRE(filter_all(&(struct filter){ .stream = stream }, buf_span(&text), SIZE_MAX, &whole) == 0);
    REQUIRE(filter_all(&(struct filter){ .stream = stream }, buf_span(&text), 1U + settings / 2, &pieces) == 0);
    REQUIRE(!span_contains(buf_span(&whole), SPAN(VALUE)));
    REQUIRE(!span_contains(buf_span(&pieces), SPAN(VALUE)));
    for (size_t at = 0; at + 24 <= strlen(KEY); at++)
        REQUIRE(!span_contains(buf_span(&pieces), span_make(&KEY[at], 24)));
    REQUIRE(same(&whole, &pieces) || (!stream.fixed && pauses_after_a_line(buf_span(&text), 1U + settings / 2)));
    REQUIRE(!stream.fixed || buf_len(&whole) == buf_len(&text));
}
