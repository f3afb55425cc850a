#include "base/encoding.h"
#include "gateway/scrub/replace.h"
#include "unit.h"

/* Its base64 has both of the digits that the alphabets differ in, at every offset. */
#define VALUE "n0t/real+Key???~~~"
#define STAND_IN "HUSHBOXplaceholder"
#define HEX_KEY "0f3a9c71d2b84e65a0c9b7d1e3f5a246c81e07b9"
#define KEY "sk-ant-api03-q7Zx4Vn9KpL2+Rw8Tj3Yh6Bm/Dc5Gf1Qs0XuEa7Nz4JkWv"
#define KEY_STAND_IN "sk-ant-api03-hushboxPLACEHOLDERplaceholderPLACEHOLDERplaceh"
#define PREFIX_BYTES 13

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
        { VALUE, "n0t&#x2F;real&#43;Key&quest;??~~~" },
        { VALUE, "n0t&amp;sol;real&#0043;Key???~~~" },
        { "Bearer made-up-token", "Bearer made-up-token" },
        { "Bearer made-up-token", "made-up-token" },
        { "made-up-token ", "made-up-token" },
        { "made up phrase", "made up phrase" },
        { "made up+phrase", "made+up%2Bphrase" },
        { "made\"up\\\xc3\xa9\xf0\x9f\x98\x80", "made\\\"up\\\\\\u00e9\\ud83d\\ude00" },
        { "line one\nline two\n", "line one\\nline two\\n" },
        { "line one\n\nline two", "line one\n\nline two" },
        { "\nafter-a-line-end", "after-a-line-end" },
        { "one\r\nand then\r\ntwo\r\n", "one\r\nand then\r\ntwo\r\n" },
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
        { VALUE, "<n0t&#x2F;real+Key???~~~>", "<&#072;USHBOXplaceholder>" },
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
        assert_int_equal(bytes_held(replacer, SPAN("{\"step\": 1}\n")), 0);
        assert_int_equal(bytes_held(replacer, SPAN("step one\r\nhalf-done\r")), 0);
        assert_int_equal(bytes_held(replacer, SPAN("o\0k\0\n\0")), 0);
        if (!strchr(values[i], '\n'))
            assert_int_equal(bytes_held(replacer, SPAN(HEX_KEY "0123456789abcdef01234567\n")), 0);
        add_repeated(&run, "x", 10000);
        assert_in_range(bytes_held(replacer, buf_span(&run)), strlen(values[i]), 2 * strlen(values[i]) + 32);
        add_repeated(&run, "\\", 10000);
        assert_in_range(bytes_held(replacer, buf_span(&run)), strlen(values[i]), 12 * (2 * strlen(values[i]) + 32));
        replacer_free(replacer);
    }
}

typedef void encoder(struct buf *out, struct span text);

static void as_it_is(struct buf *out, struct span text)
{
    buf_add(out, text);
}

static void as_hex(struct buf *out, struct span text)
{
    for (size_t i = 0; i < text.len; i++)
        buf_printf(out, "%02x", (uint8_t)text.data[i]);
}

static void as_upper_hex(struct buf *out, struct span text)
{
    for (size_t i = 0; i < text.len; i++)
        buf_printf(out, "%02X", (uint8_t)text.data[i]);
}

static void as_utf16(struct buf *out, struct span text)
{
    for (size_t i = 0; i < text.len; i++)
        buf_add(out, span_make((char[]){ text.data[i], 0 }, 2));
}

static void as_html(struct buf *out, struct span text)
{
    for (size_t i = 0; i < text.len; i++)
        buf_printf(out, ascii_is_alnum(text.data[i]) ? "%c" : "&#%d;", (uint8_t)text.data[i]);
}

static void add_wrapped(struct buf *out, struct span text, size_t width, const char *line_end)
{
    for (; text.len; text = span_skip(text, width)) {
        buf_add(out, span_head(text, width));
        buf_add_string(out, line_end);
    }
}

static void check_encoded(const struct replacer *replacer, encoder *encode, struct span text, struct span expected)
{
    AUTO_BUF struct buf encoded = { 0 };
    AUTO_BUF struct buf clean = { 0 };

    encode(&encoded, text);
    encode(&clean, expected);
    check_scrubs(replacer, true, buf_span(&encoded), buf_span(&clean));
}

static void hex_and_utf16_read_as_the_placeholder(void **state)
{
    static encoder *const encoders[] = { as_hex, as_upper_hex, as_utf16 };
    struct replacer *replacer = scrubber_for(KEY, KEY_STAND_IN);

    assert_int_equal(replacer_add_all_forms(replacer, SPAN("ordinary-words-now"), SPAN(STAND_IN)), 0);
    assert_int_equal(replacer_add_all_forms(replacer, SPAN("made-up-caf\xc3\xa9-\xe2\x82\xac"), SPAN(STAND_IN)), 0);
    for (size_t i = 0; i < COUNT(encoders); i++)
        check_encoded(replacer, encoders[i], SPAN("key=" KEY "; ordinary-words-now"),
                      SPAN("key=" KEY_STAND_IN "; " STAND_IN));
    check_scrubs(replacer, false, SPAN("m\0a\0d\0e\0-\0u\0p\0-\0c\0a\0f\0\xe9\0-\0\xac\x20"),
                 SPAN("H\0U\0S\0H\0B\0O\0X\0p\0l\0a\0c\0e\0h\0ol"));
    replacer_free(replacer);
}

static void a_wrapped_value_keeps_its_lines(void **state)
{
    static const char *const line_ends[] = { "\n", "\r\n", "\\n", "\\r\\n", "%0A", "&#10;" };
    struct replacer *replacer = scrubber_for(KEY, KEY_STAND_IN);

    for (size_t i = 0; i < COUNT(line_ends); i++) {
        for (int before = 0; before < 60; before += 7) {
            struct buf texts[2][2] = { 0 };

            for (size_t clean = 0; clean < 2; clean++) {
                AUTO_BUF struct buf plain = { 0 };
                AUTO_BUF struct buf digits = { 0 };

                buf_printf(&plain, "%*s%s.", before, "", clean ? KEY_STAND_IN : KEY);
                base64_encode(&digits, buf_span(&plain));
                add_wrapped(&texts[0][clean], buf_span(&digits), 76, line_ends[i]);
                add_wrapped(&texts[1][clean], buf_span(&plain), 9, line_ends[i]);
            }
            check_scrubs(replacer, false, buf_span(&texts[0][0]), buf_span(&texts[0][1]));
            check_scrubs(replacer, true, buf_span(&texts[1][0]), buf_span(&texts[1][1]));
            for (size_t n = 0; n < 4; n++)
                buf_free(&texts[n / 2][n % 2]);
        }
    }
    replacer_free(replacer);
}

static void a_value_that_is_cut_short_becomes_as_much_of_the_placeholder(void **state)
{
    static encoder *const encoders[] = { as_it_is, as_hex, as_utf16 };
    struct replacer *replacer = scrubber_for(KEY, KEY_STAND_IN);

    for (size_t i = 0; i < COUNT(encoders); i++) {
        for (size_t cut = 0; cut <= strlen(KEY) - PREFIX_BYTES - 16; cut++) {
            check_encoded(replacer, encoders[i], span_skip(SPAN(KEY), PREFIX_BYTES + cut),
                          span_skip(SPAN(KEY_STAND_IN), PREFIX_BYTES + cut));
            check_encoded(replacer, encoders[i], span_head(SPAN(KEY), strlen(KEY) - cut),
                          span_head(SPAN(KEY_STAND_IN), strlen(KEY) - cut));
        }
    }
    check_scrubs(replacer, false, SPAN("\"bad:\\nDc5Gf1Qs0XuEa7Nz4JkWv\", sk-ant-api03-q7Zx4Vn9KpL2+Rw8T... or"),
                 SPAN("\"bad:\\nlderPLACEHOLDERplaceh\", sk-ant-api03-hushboxPLACEHOLDE... or"));
    replacer_free(replacer);
}

static void scrub(const struct replacer *replacer, struct span text, struct buf *out)
{
    if (!replace_whole(replacer, text, out))
        buf_add(out, text);
}

/* A guest that knows a piece has it echoed with each guess at the next byte. Only a block's last byte may show. */
static void a_known_piece_cannot_be_extended_byte_by_byte(void **state)
{
    struct replacer *replacer = scrubber_for(KEY, KEY_STAND_IN);

    for (int backwards = 0; backwards < 2; backwards++) {
        size_t in_a_row = 0, shown = 0;

        for (size_t at = PREFIX_BYTES + 1; at + 1 < strlen(KEY); at++) {
            bool shows = false;

            for (size_t known = 1; known <= (backwards ? strlen(KEY) - at - 1 : at); known++) {
                AUTO_BUF struct buf right = { 0 };
                AUTO_BUF struct buf wrong = { 0 };
                char text[] = KEY;
                struct span piece = span_make(text + (backwards ? at : at - known), known + 1);

                bool is_changed = replace_whole(replacer, piece, &right);
                text[at] = 'i';
                shows |= is_changed != replace_whole(replacer, piece, &wrong) ||
                         !span_equal(buf_span(&right), buf_span(&wrong));
            }
            in_a_row = shows ? in_a_row + 1 : 0;
            shown += shows;
            check(in_a_row <= 1, "at %zu", at);
        }
        assert_in_range(shown, 1, 10);
    }
    replacer_free(replacer);
}

static void only_the_random_part_is_known_in_pieces(void **state)
{
    /* A value, what other text may share with it, and a piece that is its own. */
    static const char *const rows[][3] = {
        { KEY, "sk-ant-api03-q7Zx-and-another-key", "Rw8Tj3Yh6Bm/Dc5Gf1Qs0XuE" },
        { "acme_production_" HEX_KEY, "acme_production_0f3a9c71d2", "0f3a9c71d2b84e65" },
        { "00000000000000000000000000000000" HEX_KEY, "0000000000000000000000000000000000", "e3f5a246c81e07b9" },
        { "postgresql://administrator:" HEX_KEY "@database.internal.example.com:5432/application",
          "postgresql://administrator:x@database.internal.example.com:5432/application", "0f3a9c71d2b84e65a0c9" },
        { "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.eyJpc3MiOiJtYWRlLXVwIiwicm9sZSI6ImEifQ.q7Zx4Vn9KpL2Rw8Tj3Yh6BmDc5Gf1Qs",
          "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.eyJpc3MiOiJtYWRlLXVwIiwicm9sZSI6ImEifQ.other", "q7Zx4Vn9KpL2Rw8T" },
        { "-----BEGIN MADE UP KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQCq7Zx4Vn9KpL2R\n"
          "w8Tj3Yh6BmDc5Gf1Qs0XuEa7Nz4JkWv\n-----END MADE UP KEY-----\n",
          "-----BEGIN MADE UP KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC\n-----END MADE UP "
          "KEY-----\n",
          "Zx4Vn9KpL2R\\r\\nw8Tj3Yh6BmDc5Gf1Qs0" },
        { "correct horse battery staple " HEX_KEY, "the correct horse battery staple is", "e3f5a246c81e07b9" },
        { "abcdefghijklmnopqrstuvwxyz0123456789-qzvkxjwmfbtgyhdp", "abcdefghijklmnopqrstuvwxyz0123456789",
          "qzvkxjwmfbtgyhdp" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        struct replacer *replacer = scrubber_for(rows[i][0], STAND_IN);
        AUTO_BUF struct buf out = { 0 };

        check(!replace_whole(replacer, span_of(rows[i][1]), &out), "%s", buf_string(&out));
        check(replace_whole(replacer, span_of(rows[i][2]), &out), "%s", rows[i][2]);
        replacer_free(replacer);
    }
}

static size_t below(size_t limit)
{
    static uint64_t seed = 12;

    seed = seed * 6364136223846793005 + 1442695040888963407;
    return (size_t)(seed >> 33) % limit;
}

static void add_random(struct buf *out, const char *alphabet, size_t len)
{
    while (len--)
        buf_add_char(out, alphabet[below(strlen(alphabet))]);
}

static void add_random_value(struct buf *out)
{
    static const char *const alphabets[] = {
        "0123456789abcdef",
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_",
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/",
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789!#$%&*\\",
    };

    add_random(out, alphabets[below(COUNT(alphabets))], 32 + below(60));
}

/* No piece that a block can tell from chance is left, wherever it was cut. */
static void no_long_piece_of_a_random_value_gets_through(void **state)
{
    for (int round = 0; round < 300; round++) {
        AUTO_BUF struct buf value = { 0 };
        AUTO_BUF struct buf out = { 0 };

        add_random_value(&value);
        struct replacer *replacer = scrubber_for(buf_string(&value), STAND_IN);
        struct span piece = span_head(span_skip(buf_span(&value), below(buf_len(&value) - 30)), 30 + below(40));

        scrub(replacer, piece, &out);
        for (size_t at = 0; at + 16 <= piece.len; at++)
            check(!span_contains(buf_span(&out), span_make(piece.data + at, 16)), "%.*s of %s", SPAN_ARG(piece),
                  buf_string(&value));
        replacer_free(replacer);
    }
}

static void add_random_echo(struct buf *out, struct span value)
{
    static encoder *const encoders[] = { as_it_is, as_it_is,      as_hex,         as_utf16,
                                         as_html,  base64_encode, percent_encode, json_escape };
    static const char *const line_ends[] = { "\n", "\r\n", "\\n", "\n\n" };
    AUTO_BUF struct buf piece = { 0 };
    AUTO_BUF struct buf encoded = { 0 };
    AUTO_BUF struct buf wrapped = { 0 };

    add_random(&piece, "ab0\n %\\&;", below(4));
    buf_add(&piece, below(2) ? value : span_head(span_skip(value, below(20)), 10 + below(value.len)));
    encoders[below(COUNT(encoders))](&encoded, buf_span(&piece));
    if (below(2))
        add_wrapped(&wrapped, buf_span(&encoded), below(2) ? 64 : 5 + below(70), line_ends[below(COUNT(line_ends))]);
    encoders[below(2) ? 0 : below(COUNT(encoders))](out, buf_span(buf_len(&wrapped) ? &wrapped : &encoded));
    add_random(out, below(2) ? "abcXYZ019" : "ab0\r\n %\\&;\"", below(2) ? below(3) : below(400));
}

static size_t scrub_in_steps(const struct replacer *replacer, bool fixed, struct span text, size_t most,
                             struct buf *out)
{
    AUTO(replace_stream_free) struct replace_stream stream = { replacer, fixed };

    for (size_t step; text.len; text = span_skip(text, step)) {
        step = most ? 1 + below(most) : text.len;
        /* The one exception, which the next test is about. */
        while (!fixed && step < text.len && memchr("\r\n", text.data[step - 1], 3))
            step++;
        replace_feed(&stream, span_head(text, step), out);
    }
    replace_flush(&stream, out);
    return stream.replaced;
}

static void splitting_a_stream_anywhere_changes_nothing(void **state)
{
    size_t changed = 0, rounds = 300;

    for (size_t round = 0; round < rounds; round++) {
        AUTO_BUF struct buf value = { 0 };
        AUTO_BUF struct buf text = { 0 };
        AUTO_BUF struct buf whole = { 0 };
        bool fixed = below(2);

        buf_add_string(&value, below(4) ? "" : "Bearer ");
        add_random_value(&value);
        if (below(4) == 0)
            buf_add_string(&value, below(2) ? "\n" HEX_KEY "\n" : " ");

        struct replacer *replacer = scrubber_for(buf_string(&value), below(2) ? STAND_IN : KEY_STAND_IN KEY_STAND_IN);
        for (int i = 0; i < 4; i++)
            add_random_echo(&text, buf_span(&value));

        size_t replaced = scrub_in_steps(replacer, fixed, buf_span(&text), 0, &whole);
        assert_true(!fixed || buf_len(&whole) == buf_len(&text));
        assert_false(span_contains(buf_span(&whole), buf_span(&value)));
        changed += replaced != 0;
        for (size_t most = round % 10 ? 30 : 1; most < 1000; most *= 30) {
            AUTO_BUF struct buf out = { 0 };

            size_t count = scrub_in_steps(replacer, fixed, buf_span(&text), most, &out);
            check(span_equal(buf_span(&out), buf_span(&whole)) && count == replaced, "round %zu", round);
        }
        replacer_free(replacer);
    }
    assert_true(changed > rounds * 9 / 10);
}

static void a_line_that_was_not_held_up_does_not_hide_the_rest(void **state)
{
    struct replacer *replacer = scrubber_for(KEY, KEY_STAND_IN);

    for (size_t width = 1; width < strlen(KEY); width++) {
        AUTO(replace_stream_free) struct replace_stream stream = { replacer };
        size_t kept = 0;

        for (struct span rest = SPAN(KEY); rest.len; rest = span_skip(rest, width)) {
            AUTO_BUF struct buf line = { 0 };
            AUTO_BUF struct buf out = { 0 };

            add_wrapped(&line, span_head(rest, width), width, "\n");
            replace_feed(&stream, buf_span(&line), &out);
            assert_int_equal(buf_len(&out), buf_len(&line));
            kept += span_equal(buf_span(&out), buf_span(&line)) ? buf_len(&line) - 1 : 0;
        }
        check(kept < PREFIX_BYTES + 16, "%zu bytes at a width of %zu", kept, width);
    }
    replacer_free(replacer);
}

/* As for a range: any part, searched with its margins, reads as it does in the whole. */
static void a_margin_hides_no_match(void **state)
{
    struct replacer *replacer = scrubber_for(KEY, KEY_STAND_IN);
    size_t margin = replacer_margin(replacer);
    AUTO_BUF struct buf text = { 0 };
    AUTO_BUF struct buf whole = { 0 };

    while (buf_len(&text) < 8 * margin)
        add_random_echo(&text, SPAN(KEY));
    assert_true(scrub_in_steps(replacer, true, buf_span(&text), 0, &whole) > 0);
    for (size_t at = margin; at < buf_len(&text) - margin; at += 97) {
        AUTO_BUF struct buf out = { 0 };

        scrub_in_steps(replacer, true, span_make(buf_string(&text) + at - margin, 2 * margin + 1), 0, &out);
        check(buf_string(&out)[margin] == buf_string(&whole)[at], "at %zu", at);
    }
    replacer_free(replacer);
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
        cmocka_unit_test(hex_and_utf16_read_as_the_placeholder),
        cmocka_unit_test(a_wrapped_value_keeps_its_lines),
        cmocka_unit_test(a_value_that_is_cut_short_becomes_as_much_of_the_placeholder),
        cmocka_unit_test(a_known_piece_cannot_be_extended_byte_by_byte),
        cmocka_unit_test(only_the_random_part_is_known_in_pieces),
        cmocka_unit_test(no_long_piece_of_a_random_value_gets_through),
        cmocka_unit_test(splitting_a_stream_anywhere_changes_nothing),
        cmocka_unit_test(a_line_that_was_not_held_up_does_not_hide_the_rest),
        cmocka_unit_test(a_margin_hides_no_match),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
