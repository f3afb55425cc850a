/* For the targets that scrub. No fuzzer would find the value, so bytes of the input stand for its forms. */
#pragma once

#include "base/encoding.h"
#include "fuzz.h"
#include "gateway/scrub/filter.h"

#define VALUE "n0t/real+Key~9f3?x"
#define PLACEHOLDER "HUSHBOXplaceholder"
#define FIRST_MARK 0xf0

static inline const struct replacer *scrubber(void)
{
    static struct replacer *replacer;

    if (!replacer)
        REQUIRE((replacer = replacer_new()) && replacer_add_all_forms(replacer, SPAN(VALUE), SPAN(PLACEHOLDER)) == 0);
    return replacer;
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
