#include "json_scan_oracle.h"
#include "unit.h"

static void each_value_comes_with_its_key_and_depth(void **state)
{
    struct json_scanner scanner = { .rest = SPAN(" {\"a\" : [1, \"x\\\"\"], \"b\":{}}\r\n") };
    AUTO_BUF struct buf seen = { 0 };
    struct json_token token;
    int r;

    while ((r = json_scan_next(&scanner, &token)) > 0)
        buf_printf(&seen, "%zu %.*s=%.*s;", token.depth, SPAN_ARG(token.key), SPAN_ARG(token.text));
    assert_int_equal(r, 0);
    assert_holds(&seen, SPAN("0 ={;1 a=[;2 =1;2 =x\\\";1 =];1 b={;1 =};0 =};"));
}

static void a_key_is_compared_without_its_escapes(void **state)
{
    assert_true(json_text_is(SPAN("t\\u006fken\\/"), "token/"));
    assert_false(json_text_is(SPAN("token\\u0000"), "token"));
    assert_false(json_text_is(SPAN("toke"), "token"));
}

static void depth_has_a_limit(void **state)
{
    AUTO_BUF struct buf text = { 0 };
    struct json_token token;
    int r;

    add_repeated(&text, "[", JSON_SCAN_MAX_DEPTH + 1);
    for (struct json_scanner scanner = { .rest = buf_span(&text) }; (r = json_scan_next(&scanner, &token)) > 0;)
        continue;
    assert_int_equal(r, -E2BIG);
}

static void changed_documents_read_as_in_jansson(void **state)
{
    static const char sample[] = "{\"a\":[1,-20.5e+3,true,null,{}],\"b\":{\"d\":\"x\\n\\\\\"},\"e\":false}";
    static const char signs[] = "{}[]\",:\\ 0e.-tn\n";
    unsigned seed = 1;

    assert_true(agrees_with_jansson(SPAN("[\"\\ud83d\\ude00\\u00e9\"]")));
    for (int i = 0; i < 20000; i++) {
        char text[sizeof(sample)];

        memcpy(text, sample, sizeof(text));
        for (int n = i % 3; n >= 0; n--)
            text[(size_t)rand_r(&seed) % strlen(sample)] = signs[(size_t)rand_r(&seed) % strlen(signs)];
        check(agrees_with_jansson(span_of(text)), "%s", text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_value_comes_with_its_key_and_depth),
        cmocka_unit_test(a_key_is_compared_without_its_escapes),
        cmocka_unit_test(depth_has_a_limit),
        cmocka_unit_test(changed_documents_read_as_in_jansson),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
