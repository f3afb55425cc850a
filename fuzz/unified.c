/* For any two texts and any limit on the work, the hunks turn the first into the second, and their heads are true. */
#include "workspace/review/unified.h"
#include "fuzz.h"

static struct span take_line(struct span *text)
{
    struct span whole = *text;

    span_next(text, '\n');
    return span_head(whole, whole.len - text->len);
}

/* The lines before a hunk, from "START,COUNT ". */
static uint64_t take_range(struct span *head, uint64_t *count)
{
    uint64_t start = 0;

    REQUIRE(span_to_number(span_next(head, ','), UINT32_MAX, &start));
    REQUIRE(span_to_number(span_next(head, ' '), UINT32_MAX, count));
    return start - (*count > 0);
}

static void replay(struct span hunks, struct span before, struct buf *out)
{
    for (uint64_t read = 0, written = 0; hunks.len;) {
        struct span head = take_line(&hunks);
        uint64_t old_count = 0, new_count = 0;

        REQUIRE(span_eat(&head, "@@ -"));
        uint64_t start = take_range(&head, &old_count);
        REQUIRE(start >= read && span_eat(&head, "+"));
        for (; read < start; read++, written++)
            buf_add(out, take_line(&before));
        REQUIRE(take_range(&head, &new_count) == written);
        read += old_count;
        written += new_count;
        while (old_count || new_count) {
            char sign = (char)take_byte(&hunks);
            struct span line = take_line(&hunks);

            line.len -= span_eat(&hunks, "\\ No newline at end of file\n");
            REQUIRE(ascii_in(sign, " +-"));
            if (sign != '+')
                REQUIRE(old_count-- && span_equal(line, take_line(&before)));
            if (sign != '-') {
                REQUIRE(new_count--);
                buf_add(out, line);
            }
        }
    }
    buf_add(out, before);
}

static void fuzz(struct span input)
{
    AUTO_BUF struct buf hunks = { 0 };
    AUTO_BUF struct buf result = { 0 };
    size_t steps = take_byte(&input);
    struct span before = span_next(&input, '|');

    REQUIRE(unified_add_hunks(&hunks, before, input, steps < 'a' ? steps : UNIFIED_MAX_STEPS) == 0);
    REQUIRE((buf_len(&hunks) == 0) == span_equal(before, input));
    replay(buf_span(&hunks), before, &result);
    REQUIRE(span_equal(buf_span(&result), input));
}
