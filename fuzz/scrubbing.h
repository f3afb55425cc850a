/* For the targets that scrub. No fuzzer would find the value, so bytes of the input stand for its forms. */
#pragma once

#include "base/encoding.h"
#include "fuzz.h"
#include "gateway/scrub/filter.h"

#define VALUE "n0t/real+Key~9f3?x"
#define PLACEHOLDER "HUSHBOXplaceholder"
/* Long and random enough to be known in pieces. */
#define KEY "q7Zx4Vn9KpL2+Rw8Tj3Yh6Bm/Dc5Gf1Qs0XuEa7Nz4JkWv"
#define KEY_PLACEHOLDER "hushboxPLACEHOLDERplaceholderPLACEHOLDERplaceh"
#define FIRST_MARK 0xf0

static inline const struct replacer *scrubber(void)
{
    static struct replacer *replacer;

    if (!replacer)
        REQUIRE((replacer = replacer_new()) && replacer_add_all_forms(replacer, SPAN(VALUE), SPAN(PLACEHOLDER)) == 0 &&
                replacer_add_all_forms(replacer, SPAN(KEY), SPAN(KEY_PLACEHOLDER)) == 0);
    return replacer;
}

/* Three bytes of `input` choose a piece of the key, a way to write it, and a width to wrap it at. */
static inline void add_piece(struct span *input, struct buf *out)
{
    static const char *const line_ends[] = { "\n", "\r\n", "\\n", "&#10;" };
    uint8_t cuts = take_byte(input), way = take_byte(input), width = take_byte(input);
    struct span piece = span_skip(span_head(SPAN(KEY), strlen(KEY) - cuts % 16), cuts / 16);
    AUTO_BUF struct buf text = { 0 };

    if (way % 8 == 0)
        base64_encode(&text, piece);
    for (size_t i = 0; way % 8 && i < piece.len; i++) {
        char byte = piece.data[i];

        if (way % 8 == 1)
            buf_printf(&text, way & 0x80 ? "%02X" : "%02x", byte);
        else if (way % 8 == 2 && (i % 5 == 0 || !ascii_is_alnum(byte)))
            buf_printf(&text, way & 0x80 ? "&#x%X;" : "&#%d;", byte);
        else
            buf_add(&text, span_make((char[]){ byte, 0 }, way % 8 == 3 ? 2 : 1));
    }
    for (struct span rest = buf_span(&text); rest.len; rest = span_skip(rest, width + 1U)) {
        buf_add(out, span_head(rest, width + 1U));
        if (rest.len > width + 1U)
            buf_add_string(out, line_ends[way / 8 % COUNT(line_ends)]);
    }
}

static inline void expand_marks(struct span input, struct buf *out)
{
    while (input.len) {
        uint8_t byte = take_byte(&input);

        if (byte == FIRST_MARK)
            buf_add_string(out, VALUE);
        else if (byte == FIRST_MARK + 1)
            percent_encode(out, SPAN(VALUE));
        else if (byte == FIRST_MARK + 2)
            buf_add_string(out, "n0t\\/real\\u002bKey~9f3?x");
        else if (byte == FIRST_MARK + 3)
            base64_encode(out, SPAN("a" VALUE "bc"));
        else if (byte == FIRST_MARK + 4)
            buf_add(out, span_head(SPAN(VALUE), take_byte(&input) % strlen(VALUE)));
        else if (byte == FIRST_MARK + 5)
            add_piece(&input, out);
        else
            buf_add_char(out, (char)byte);
    }
}

/* Runs all of `input` through the filter, `step` bytes at a time, and frees the filter. */
static inline int filter_all(struct filter *filter, struct span input, size_t step, struct buf *out)
{
    int r = 0;

    for (; input.len && r == 0; input = span_skip(input, step))
        for (struct span piece = span_head(input, step); r > 0 || (r == 0 && piece.len);)
            r = buf_len(out) > MIB ? -EFBIG : filter_run(filter, &piece, out);
    if (r == 0)
        r = filter_finish(filter, out);
    filter_free(filter);
    return r;
}
