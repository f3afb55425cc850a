#include "gateway/scrub/replacer.h"
#include "base/encoding.h"
#include "unit.h"

/* Its base64 has both of the digits that the alphabets differ in, at every offset. */
#define VALUE "n0t/real+Key???~~~"
#define STAND_IN "HUSHBOXplaceholder"

static struct replacer *scrubber_for(const char *value, const char *stand_in)
{
    struct replacer *replacer = replacer_new();

    assert_int_equal(replacer_add_all_forms(replacer, span_of(value), span_of(stand_in)), 0);
    return replacer;
}

/* Whole, in two pieces cut at every byte, and a byte at a time. */
static void check_scrubs(const struct replacer *replacer, bool fixed, struct span text, struct span expected)
{
    for (size_t cut = 0; cut <= text.len + 1; cut++) {
        AUTO(replace_stream_free) struct replace_stream stream = { replacer, fixed };
        AUTO_BUF struct buf out = { 0 };

        if (cut <= text.len) {
            replace_feed(&stream, span_head(text, cut), &out);
            replace_feed(&stream, span_skip(text, cut), &out);
        }
        for (size_t i = 0; cut > text.len && i < text.len; i++)
            replace_feed(&stream, span_make(text.data + i, 1), &out);
        replace_flush(&stream, &out);
        assert_holds(&out, expected);
    }
}

static void a_value_is_replaced_under_any_escapes_at_every_border(void **state)
{
    static const char *const rows[][2] = {
        { VALUE, VALUE },
        { VALUE, "n0t%2Freal%2bKey%3F%3F%3F%7E~~" },
        { VALUE, "n0t%252Freal%252BKey%253F%253F%253F~~~" },
        { VALUE, "\\u006e0t\\/real\\u002BKey???~~~" },
        { VALUE, "n0t\\\\\\/real\\\\u002bKey???~~~" },
        { VALUE, "n0t%5C%2Freal%2BKey???~~~" },
        { VALUE, "n0t\\u00252Freal+Key???~~~" },
        { "made up phrase", "made up phrase" },
        { "made up+phrase", "made+up%2Bphrase" },
        { "made\"up\\\xc3\xa9\xf0\x9f\x98\x80", "made\\\"up\\\\\\u00e9\\ud83d\\ude00" },
        { "line one\nline two\n", "line one\\nline two\\n" },
        { "line one\n\nline two", "line one\n\nline two" },
        { "\nafter-a-line-end", "\nafter-a-line-end" },
        { "\r\nafter-a-line-end", "\r\nafter-a-line-end" },
    };
    static const char *const neighbours[] = { "", "\n", "\"", "word" };

    for (size_t i = 0; i < COUNT(rows); i++) {
        struct replacer *replacer = scrubber_for(rows[i][0], STAND_IN);

        for (size_t n = 0; n < COUNT(neighbours); n++) {
            AUTO_BUF struct buf text = { 0 };
            AUTO_BUF struct buf expected = { 0 };

            buf_printf(&text, "%s%s%s%s", neighbours[n], rows[i][1], neighbours[n], rows[i][1]);
            buf_printf(&expected, "%s" STAND_IN "%s" STAND_IN, neighbours[n], neighbours[n]);
            check_scrubs(replacer, false, buf_span(&text), buf_span(&expected));
        }
        replacer_free(replacer);
    }
}

static void no_run_of_escapes_before_a_value_hides_it(void **state)
{
    static const char *const rows[][2] = {
        { "\\\\", "n0t\\/real+Key???~~~" },
        { "\\\\\\\\", "n0t\\\\\\/real+Key???~~~" },
        { "%5C%5C", "n0t%5C%2Freal+Key???~~~" },
    };
    struct replacer *replacer = scrubber_for(VALUE, STAND_IN);

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_BUF struct buf text = { 0 };
        AUTO_BUF struct buf expected = { 0 };

        add_repeated(&text, rows[i][0], 240 / strlen(rows[i][0]));
        buf_printf(&expected, "%s" STAND_IN " ", buf_string(&text));
        buf_printf(&text, "%s ", rows[i][1]);
        check_scrubs(replacer, false, buf_span(&text), buf_span(&expected));
    }
    replacer_free(replacer);
}

static void add_base64(struct buf *out, int before, const char *value, int after, bool url)
{
    AUTO_BUF struct buf plain = { 0 };
    AUTO_BUF struct buf digits = { 0 };

    buf_printf(&plain, "%.*s%s%.*s", before, "user:", value, after, "\"}\n");
    base64_encode(&digits, buf_span(&plain));
    for (const char *digit = buf_string(&digits); *digit && !(url && *digit == '='); digit++)
        buf_add_char(out, (char)(*digit == '=' ? '=' : base64_digit((unsigned)base64_value(*digit), url)));
}

static void base64_decodes_to_the_placeholder_at_every_offset(void **state)
{
    static const char *const stand_ins[] = { STAND_IN, STAND_IN "xyz" };

    for (size_t i = 0; i < 2 * COUNT(stand_ins); i++) {
        struct replacer *replacer = scrubber_for(VALUE, stand_ins[i / 2]);

        for (int before = 0; before <= 5; before++) {
            for (int after = 0; after <= 3; after++) {
                AUTO_BUF struct buf text = { 0 };
                AUTO_BUF struct buf escaped = { 0 };
                AUTO_BUF struct buf expected = { 0 };

                add_base64(&text, before, VALUE, after, i % 2);
                add_base64(&expected, before, stand_ins[i / 2], after, i % 2);
                check_scrubs(replacer, false, buf_span(&text), buf_span(&expected));

                buf_truncate(&text, span_until(buf_span(&text), "=").len);
                percent_encode(&escaped, buf_span(&text));
                check_scrubs(replacer, false, buf_span(&escaped), span_until(buf_span(&expected), "="));
            }
        }
        replacer_free(replacer);
    }
}

static void values_that_touch_in_base64_keep_it_aligned(void **state)
{
    struct replacer *replacer = scrubber_for(VALUE, "nUSHBOXplaceholder");
    AUTO_BUF struct buf text = { 0 };
    AUTO_BUF struct buf expected = { 0 };

    add_base64(&text, 1, VALUE VALUE, 3, false);
    add_base64(&expected, 1, "nUSHBOXplaceholdernUSHBOXplaceholder", 3, false);
    check_scrubs(replacer, false, buf_span(&text), buf_span(&expected));
    replacer_free(replacer);
}

static void a_fixed_length_is_kept(void **state)
{
    static const char *const rows[][3] = {
        { VALUE, "<" VALUE ">", "<" STAND_IN ">" },
        { VALUE, "<n0t%2Freal%2BKey???~~~>", "<%48%55SHBOXplaceholder>" },
        { VALUE, "<n0t/real\\u002bKey???~~~>", "<\\u0048USHBOXplaceholder>" },
        { VALUE, "<n0t\\/real+Key???~~~>", "<" STAND_IN "_>" },
        { "hunter2", "<hunter2>", "<HUSHBOX>" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        struct replacer *replacer = scrubber_for(rows[i][0], STAND_IN);

        check_scrubs(replacer, true, span_of(rows[i][1]), span_of(rows[i][2]));
        replacer_free(replacer);
    }
}

static void a_value_inside_another_does_not_spare_the_rest(void **state)
{
    struct replacer *replacer = scrubber_for("made-up", "SHORT");

    assert_int_equal(replacer_add_all_forms(replacer, SPAN("made-up-and-more"), SPAN("LONG")), 0);
    assert_int_equal(replacer_add_all_forms(replacer, SPAN(""), SPAN("NONE")), -EINVAL);
    check_scrubs(replacer, false, SPAN("made-up-and-more made-up-and made-u"), SPAN("LONG SHORT-and made-u"));
    replacer_free(replacer);
}

static void a_swap_takes_only_the_plain_form(void **state)
{
    struct replacer *replacer = replacer_new();
    AUTO_BUF struct buf out = { 0 };

    assert_int_equal(replacer_add(replacer, SPAN(STAND_IN), SPAN(VALUE)), 0);
    assert_false(replace_whole(replacer, SPAN("%48USHBOXplaceholder"), &out));
    assert_true(replace_whole(replacer, SPAN("key=" STAND_IN "&"), &out));
    assert_holds(&out, SPAN("key=" VALUE "&"));
    replacer_free(replacer);
}

static size_t bytes_held(const struct replacer *replacer, struct span text)
{
    AUTO(replace_stream_free) struct replace_stream stream = { replacer };
    AUTO_BUF struct buf out = { 0 };

    replace_feed(&stream, text, &out);
    return text.len - buf_len(&out);
}

/* Otherwise a guest that can have bytes echoed would learn the value one byte at a time. */
static void what_is_held_back_does_not_depend_on_how_much_matched(void **state)
{
    struct replacer *one = scrubber_for(VALUE, STAND_IN), *other = scrubber_for("Another!made;up00@", STAND_IN);
    static const char *const starts[] = { "", "a b ", "a-run-of-token-bytes-longer-than-any-form", "%20\\" };

    for (size_t i = 0; i < COUNT(starts); i++) {
        for (int matched = 0; matched < (int)strlen(VALUE) - 1; matched++) {
            for (int guess = 0; guess < 256; guess++) {
                AUTO_BUF struct buf text = { 0 };

                buf_printf(&text, "%s%.*s%c", starts[i], matched, VALUE, guess);
                size_t held = bytes_held(one, buf_span(&text));
                check(held == bytes_held(other, buf_span(&text)), "%s", buf_string(&text));
                check(guess != VALUE[matched] || held > (size_t)matched, "%s", buf_string(&text));
            }
        }
    }
    replacer_free(one);
    replacer_free(other);
}

static void an_event_is_not_held_up_and_a_long_run_only_by_its_tail(void **state)
{
    static const char *const values[] = { "sk-madeup", VALUE, "-----BEGIN\nmade up\n-----END\n" };

    for (size_t i = 0; i < COUNT(values); i++) {
        struct replacer *replacer = scrubber_for(values[i], STAND_IN);
        AUTO_BUF struct buf run = { 0 };

        assert_int_equal(bytes_held(replacer, SPAN("data: {\"text\": \"sk-made\"}\n\n")), 0);
        assert_int_equal(bytes_held(replacer, SPAN("data: x\r\n\r\n")), 0);
        add_repeated(&run, "x", 10000);
        assert_in_range(bytes_held(replacer, buf_span(&run)), strlen(values[i]), 2 * strlen(values[i]));
        add_repeated(&run, "\\", 10000);
        assert_in_range(bytes_held(replacer, buf_span(&run)), strlen(values[i]), 16 * strlen(values[i]));
        replacer_free(replacer);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_value_is_replaced_under_any_escapes_at_every_border),
        cmocka_unit_test(no_run_of_escapes_before_a_value_hides_it),
        cmocka_unit_test(base64_decodes_to_the_placeholder_at_every_offset),
        cmocka_unit_test(values_that_touch_in_base64_keep_it_aligned),
        cmocka_unit_test(a_fixed_length_is_kept),
        cmocka_unit_test(a_value_inside_another_does_not_spare_the_rest),
        cmocka_unit_test(a_swap_takes_only_the_plain_form),
        cmocka_unit_test(what_is_held_back_does_not_depend_on_how_much_matched),
        cmocka_unit_test(an_event_is_not_held_up_and_a_long_run_only_by_its_tail),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
