/*
 * A stand-in restores to its original unless it says otherwise, and no text around a key keeps it from being hidden.
 * The first byte is the format.
 */
#include "workspace/stand_in/stand_in.h"

#include "fuzz.h"

#define BROKERED "Zq7Xw2Lk9Vb4Nc8Rt1Ym5Hd3"
#define OTHER "9fK2mQ7xW4pL8vN3zR6tY1bH"

static struct value_mask *values;

static void check(enum stand_in_format format, struct span text, struct span hidden)
{
    AUTO_STAND_IN struct stand_in made = { 0 };
    AUTO_BUF struct buf restored = { 0 };
    int r = stand_in_make(format, text, values, SPAN("seed"), &made);
    struct span seen = r ? buf_span(&made.content) : text;

    REQUIRE(r >= 0 && !value_mask_finds(values, seen) && !span_contains(seen, hidden));
    REQUIRE(stand_in_restore(seen, &made.swaps, text, &restored) == 0);
    REQUIRE(made.is_lossy || span_equal(buf_span(&restored), text));
}

static void fuzz(struct span input)
{
    uint8_t byte = take_byte(&input);
    enum stand_in_format format = (enum stand_in_format)(byte % 16 | (byte & 16 ? FORMAT_MOSTLY_SETTINGS : 0));
    AUTO_BUF struct buf text = { 0 };

    if (!values) {
        wire_put_blob(&text, SPAN(BROKERED));
        wire_put_blob(&text, SPAN("hushboxAAAAbbbbCCCCddddE"));
        wire_put_blob(&text, SPAN(""));
        REQUIRE((values = value_mask_get(&(struct reader){ buf_span(&text) })));
        buf_clear(&text);
    }
    check(format, input, SPAN(BROKERED));
    /* What stands in a certificate is taken to be public, and UTF-16 would make other characters of the key. */
    if (span_contains(input, SPAN(OTHER)) || span_contains(input, SPAN("-----END")) ||
        (input.len && input.data[0] & 0x80))
        return;
    buf_add(&text, input);
    buf_replace(&text, SPAN("%"), SPAN(" ghp_" OTHER " "));
    check(format, buf_span(&text), SPAN(OTHER));
}
