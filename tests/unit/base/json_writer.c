#include "base/json_writer.h"
#include "base/json.h"
#include "base/text.h"
#include "unit.h"

static unsigned below(unsigned *seed, unsigned limit)
{
    return (unsigned)rand_r(seed) % limit;
}

static void add_random_text(unsigned *seed, struct buf *out)
{
    static const uint32_t starts[] = { 1, '"', '\\', 0x7e, 0x9a, 0x2028, 0xd7fc, 0xfffc, 0x10fffc };

    for (unsigned left = below(seed, 8); left; left--)
        utf8_add(out, starts[below(seed, COUNT(starts))] + below(seed, 4));
}

/* Writes a value, and returns the same as Jansson would hold it. */
static json_t *add_random_value(unsigned *seed, struct json_writer *json, const char *key)
{
    unsigned kind = json->depth == 0 ? 4 + below(seed, 2) : below(seed, json->depth < 5 ? 6 : 4);
    int64_t number = ((int64_t)rand_r(seed) - RAND_MAX / 2) * rand_r(seed);
    AUTO_BUF struct buf text = { 0 };

    add_random_text(seed, &text);
    switch (kind) {
    case 0:
        json_add_string(json, key, NULL);
        return json_null();
    case 1:
        json_add_bool(json, key, number > 0);
        return json_boolean(number > 0);
    case 2:
        json_add_int(json, key, number);
        return json_integer(number);
    case 3:
        json_add_span(json, key, buf_span(&text));
        return json_string(buf_string(&text));
    }

    json_t *value = kind == 4 ? json_array() : json_object();
    (kind == 4 ? json_begin_array : json_begin_object)(json, key);
    for (unsigned left = below(seed, 5); left; left--) {
        buf_add_char(&text, '+');
        if (kind == 4)
            json_array_append_new(value, add_random_value(seed, json, NULL));
        else
            json_object_set_new(value, buf_string(&text), add_random_value(seed, json, buf_string(&text)));
    }
    json_end(json);
    return value;
}

static void jansson_reads_back_what_was_written(void **state)
{
    for (unsigned i = 0; i < 3000; i++) {
        AUTO_BUF struct buf out = { 0 };
        struct json_writer json = { &out, .breaks_lines = i % 3 == 1, .keeps_utf8 = i % 3 == 2 };
        AUTO_JSON json_t *expected = add_random_value(&(unsigned){ i }, &json, NULL);
        AUTO_JSON json_t *parsed = json_parse(buf_span(&out));

        check(json_equal(parsed, expected), "seed %u: %s", i, buf_string(&out));
        for (const char *c = buf_string(&out); *c && i % 3 == 0; c++)
            check(c[1] ? *c >= ' ' && *c <= '~' : *c == '\n', "seed %u", i);
    }
}

static void the_layout_is_fixed(void **state)
{
    AUTO_BUF struct buf out = { 0 };
    struct json_writer json = { &out, .breaks_lines = true };

    json_begin_array(&json, NULL);
    json_end(&json);
    json_begin_array(&json, NULL);
    json_begin_object(&json, NULL);
    json_add_time(&json, "at", 1);
    json_add_strv(&json, "list", &(struct strv){ (char *[]){ "\xff", "" }, 2 });
    json_end(&json);
    json_add_uint(&json, NULL, UINT64_MAX);
    json_end(&json);
    assert_holds(&out, SPAN("[]\n[\n  {\"at\": \"1970-01-01T00:00:00.001Z\", \"list\": [\"\\ufffd\", \"\"]},\n"
                            "  18446744073709551615\n]\n"));
}

static void nesting_too_deep_fails_the_buffer(void **state)
{
    AUTO_BUF struct buf out = { 0 };
    struct json_writer json = { &out };

    for (size_t i = 0; i < JSON_MAX_DEPTH; i++)
        json_begin_array(&json, NULL);
    assert_false(out.failed);
    json_begin_array(&json, NULL);
    assert_true(out.failed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(jansson_reads_back_what_was_written),
        cmocka_unit_test(the_layout_is_fixed),
        cmocka_unit_test(nesting_too_deep_fails_the_buffer),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
