#include "workspace/stand_in/value_mask.h"

#include "base/encoding.h"
#include "base/text.h"
#include "masks.h"
#include "unit.h"

#define KEY "ghp_Zq7Xw2Lk9Vb4Nc8Rt1Ym5Hd3Gf6Js0PaQeUi"
#define KEYS_PLACEHOLDER "ghp_hushboxAAAAbbbbCCCCddddEEEEffffGGGGh"
#define ODD "p/x+Q9 \"z\\7&K=w?>~~\xc3\xa9k2"
#define ODDS_PLACEHOLDER "AAAAbbbbCCCCddddEEEEfff"

static int masked(const struct value_mask *mask, struct buf *text, struct value_swaps *swaps)
{
    bool is_found = value_mask_finds(mask, buf_span(text));
    int r = value_mask_apply(mask, text->memory + text->start, buf_len(text), 0, swaps);

    assert_int_equal(r, is_found);
    assert_false(value_mask_finds(mask, buf_span(text)));
    return r;
}

enum {
    PLAIN,
    BASE64,
    HEX,
    UTF16_LE,
    UTF16_BE,
    ENCODING_COUNT
};

static void encode(struct buf *out, int encoding, size_t shift, const char *value)
{
    AUTO_BUF struct buf text = { 0 };
    char hex[512];

    buf_printf(&text, "%.*s:%s:and more", (int)shift, "user-name-that-is-long-enough-to-shift-by-a-stride", value);
    hex_encode(hex, buf_span(&text));
    if (encoding == BASE64)
        base64_encode(out, buf_span(&text));
    else if (encoding >= UTF16_LE)
        text_encode_utf16(out, buf_span(&text), encoding == UTF16_BE);
    else
        buf_add(out, encoding == HEX ? span_of(hex) : buf_span(&text));
}

static void test_each_form_becomes_that_form_of_the_placeholder(void **state)
{
    static const char *const pairs[][2] = {
        { KEY, KEYS_PLACEHOLDER },
        { "correct horse battery", "AAAAbbbbCCCCddddEEEEf" },
        { "twelve-bytes", "AAAAbbbbCCCC" },
        { "Zq7Xw2Lk9Vb4Nc8Rt1", "AAAAbbbbCCCCddddEE" },
        { "Zq7Xw2Lk9Vb4Nc8Rt1Ym", "AAAAbbbbCCCCddddEEEE" },
        { "x9$Kq2!vLp0#Zr7&", "AAAAbbbbCCCCdddd" },
    };

    for (size_t row = 0; row < COUNT(pairs); row++) {
        struct value_mask *mask = mask_of(pairs[row], 1);

        for (size_t i = 0; i < (size_t)ENCODING_COUNT * 40; i++) {
            AUTO_BUF struct buf text = { 0 };
            AUTO_BUF struct buf expected = { 0 };

            encode(&text, (int)(i / 40), i % 40, pairs[row][0]);
            encode(&expected, (int)(i / 40), i % 40, pairs[row][1]);
            check(masked(mask, &text, NULL) == 1, "row %zu, case %zu", row, i);
            assert_holds(&text, buf_span(&expected));
        }
        value_mask_free(mask);
    }
}

/* Each length and alphabet gives the search other windows and strides. */
static void test_random_values_are_found_at_any_offset(void **state)
{
    static const char *const alphabets[] = { "0123456789abcdef", "ab", "abcxyzABCXYZ0189+/", "aZ9!\"#$%&'()*<>?\\~" };
    uint64_t seed = 1;

    for (size_t round = 0; round < 60 * COUNT(alphabets); round++) {
        const char *alphabet = alphabets[round % COUNT(alphabets)];
        char value[80] = "";

        for (size_t i = 0; i < 12 + round / COUNT(alphabets); i++) {
            seed = seed * 6364136223846793005ULL + 1442695040888963407ULL;
            value[i] = alphabet[(seed >> 33) % strlen(alphabet)];
        }

        struct value_mask *mask =
            mask_of((const char *[]){ value, KEYS_PLACEHOLDER, KEY, KEYS_PLACEHOLDER }, 1 + round % 3 / 2);
        for (size_t i = 0; i < (size_t)ENCODING_COUNT * 40; i++) {
            AUTO_BUF struct buf text = { 0 };

            encode(&text, (int)(i / 40), i % 40, value);
            check(masked(mask, &text, NULL) == 1, "%s, case %zu", value, i);
        }
        value_mask_free(mask);
    }
}

static void test_escaped_values_are_found(void **state)
{
    static const char *const texts[] = {
        "p%2Fx%2BQ9%20%22z%5C7%26K%3Dw%3F%3E~~%C3%A9k2",
        "p%2fx%2bQ9+%22z%5c7%26K%3dw%3f%3e~~%c3%a9k2",
        "p/x%2BQ9%20%22z%5C7%26K%3Dw%3F%3E~~%C3%A9k2",
        "p/x+Q9 \\\"z\\\\7&K=w?>~~\xc3\xa9k2",
        "p\\/x+Q9 \\\"z\\\\7&K=w?>~~\\u00e9k2",
        "p/x+Q9 \\\"z\\\\7\\u0026K=w?\\u003e~~\xc3\xa9k2",
        "cC94K1E5ICJ6XDcmSz13Pz5-fsOpazI",
        "cC94K1E5ICJ6XDcmSz13Pz5+fsOpazI=",
    };
    struct value_mask *mask = mask_of((const char *[]){ ODD, ODDS_PLACEHOLDER }, 1);
    struct value_swaps swaps = { 0 };

    for (size_t i = 0; i < COUNT(texts); i++) {
        AUTO_BUF struct buf text = { 0 };
        AUTO_BUF struct buf decoded = { 0 };

        buf_add_string(&text, texts[i]);
        check(masked(mask, &text, &swaps) == 1 && swaps.count == i + 1, "row %zu", i);
        percent_decode(&decoded, buf_span(&text));
        if (i == 0)
            assert_holds(&decoded, SPAN(ODDS_PLACEHOLDER));
    }
    value_swaps_free(&swaps);
    value_mask_free(mask);
}

static void test_a_part_or_a_short_value_is_left_alone(void **state)
{
    struct value_mask *mask = mask_of((const char *[]){ "Bearer " KEY, KEYS_PLACEHOLDER, "short", "placeholder" }, 2);

    for (size_t i = 0; i < strlen(KEY); i++) {
        char guess[] = "a short " KEY;

        assert_true(value_mask_finds(mask, span_of(guess)));
        guess[strlen("a short ") + i] ^= 1;
        assert_false(value_mask_finds(mask, span_of(guess)));
    }
    assert_true(span_is(value_mask_placeholder_of(mask, SPAN("short")), "placeholder"));
    assert_int_equal(value_mask_placeholder_of(mask, SPAN("shore")).len, 0);
    value_mask_free(mask);
}

static void test_overlaps_are_masked_alike_in_any_window(void **state)
{
    static const char *const pairs[] = {
        KEY, KEYS_PLACEHOLDER, "Lk9Vb4Nc8Rt1Ym5H", "IIIIjjjjKKKKllll", "Js0PaQeUi-7Tx2Wq9Zk", "MMMMnnnnOOOOppppQQQ",
    };
    static const char original[] = "one " KEY "-7Tx2Wq9Zk two Lk9Vb4Nc8Rt1Ym5H" KEY KEY " three";
    struct value_mask *mask = mask_of(pairs, 3);
    struct value_swaps swaps = { 0 };
    AUTO_BUF struct buf whole = { 0 };
    AUTO_BUF struct buf text = { 0 };

    for (int i = 0; i < 4; i++)
        buf_add_string(&text, original);
    buf_add(&whole, buf_span(&text));
    assert_int_equal(masked(mask, &whole, &swaps), 1);
    assert_true(span_starts(buf_span(&whole), "one " KEYS_PLACEHOLDER "OOOppppQQQ two IIIIjjjjKKKKllllghp_hushbox"));
    assert_int_equal(swaps.count, 3);
    for (size_t at = 0; at < buf_len(&text); at++) {
        size_t margin = value_mask_margin(mask), before = MIN(at, margin);
        AUTO_BUF struct buf window = { 0 };

        buf_add(&window, span_head(span_skip(buf_span(&text), at - before), before + 1 + margin));
        masked(mask, &window, NULL);
        assert_int_equal(buf_string(&window)[before], buf_string(&whole)[at]);
    }
    value_swaps_free(&swaps);
    value_mask_free(mask);
}

static void test_a_former_value_has_a_placeholder_of_its_own(void **state)
{
    struct spec_secret now = { .name = "KEY", .placeholder = KEYS_PLACEHOLDER }, was = { .name = "KEY" };
    struct value_swaps swaps = { 0 }, copy = { 0 };
    AUTO_BUF struct buf wire = { 0 };
    AUTO_BUF struct buf text = { 0 };

    assert_int_equal(secret_new(SPAN(KEY), &now.value), 0);
    assert_int_equal(secret_new(SPAN("ghp_8Rt1Ym5Hd3Gf6Js0PaQeUiZq7Xw2Lk9Vb4Nc"), &was.value), 0);
    value_mask_put(&wire, &(struct spec){ .secrets = &now, .secret_count = 1 },
                   &(struct spec){ .secrets = &was, .secret_count = 1 });

    struct reader reader = reader_of(buf_span(&wire));
    struct value_mask *mask = value_mask_get(&reader);
    buf_printf(&text, KEY " %s", secret_expose(was.value).data);
    assert_int_equal(masked(mask, &text, &swaps), 1);
    buf_clear(&wire);
    value_swaps_put(&wire, &swaps);
    reader = reader_of(buf_span(&wire));
    value_swaps_get(&reader, &copy);
    assert_true(!reader.failed && copy.count == 2 && copy.items[1].offset == sizeof(KEY));
    assert_string_equal(copy.items[0].placeholder, KEYS_PLACEHOLDER);
    secret_free(now.value);
    secret_free(was.value);
    value_swaps_free(&swaps);
    value_swaps_free(&copy);
    value_mask_free(mask);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_form_becomes_that_form_of_the_placeholder),
        cmocka_unit_test(test_random_values_are_found_at_any_offset),
        cmocka_unit_test(test_escaped_values_are_found),
        cmocka_unit_test(test_a_part_or_a_short_value_is_left_alone),
        cmocka_unit_test(test_overlaps_are_masked_alike_in_any_window),
        cmocka_unit_test(test_a_former_value_has_a_placeholder_of_its_own),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
