#include "spec/config_edit.h"
#include "unit.h"

#define RULE "new.test"

static int add_rule(struct span text, struct buf *out)
{
    const struct strv additions[OPTION_COUNT] = { [OPTION_ALLOW] = { (char *[]){ RULE, NULL }, 1 } };

    return config_edit_add(text, &(struct strv){ 0 }, additions, NULL, out, NULL);
}

static void a_rule_is_added_in_the_files_own_layout(void **state)
{
    static const struct {
        const char *before, *after; /* NULL if it is refused */
    } rows[] = {
        { "", "allow:\n  - \"new.test\"\n" },
        { "# only this", "# only this\nallow:\n  - \"new.test\"\n" },
        { "---\n", "---\nallow:\n  - \"new.test\"\n" },
        { "pids: 9\n...\n", "pids: 9\nallow:\n  - \"new.test\"\n...\n" },
        { "  pids: 9 # few\n", "  pids: 9 # few\n  allow:\n    - \"new.test\"\n" },
        { "allow:\n- a.test # one\npids: 9\n", "allow:\n- a.test # one\n- \"new.test\"\npids: 9\n" },
        { "allow:\n    - a.test\n\n# end\n", "allow:\n    - a.test\n    - \"new.test\"\n\n# end\n" },
        { "allow: # none\npids: 9\n", "allow: # none\n  - \"new.test\"\npids: 9\n" },
        { "allow: a.test, b.test # two\n", "allow: \n  - a.test, b.test # two\n  - \"new.test\"\n" },
        { "allow: [ ]\n", "allow: [\"new.test\" ]\n" },
        { "allow: [a.test, # one\n]\n", "allow: [a.test, \"new.test\", # one\n]\n" },
        { "{}", "{\"allow\": [\"new.test\"]}\n" },
        { "{\"pids\": 9}\n", "{\"pids\": 9, \"allow\": [\"new.test\"]}\n" },
        { "{workdir: /\xc3\xa9, allow: a.test}", "{workdir: /\xc3\xa9, allow: [a.test, \"new.test\"]}\n" },
        { "\xef\xbb\xbfpids: 9\r\n", "\xef\xbb\xbfpids: 9\r\nallow:\r\n  - \"new.test\"\r\n" },
        { "allow: [new.test]", "allow: [new.test]" },
        { "allow: &both [a.test]\ndeny: *both\n", NULL },
        { "allow: ~\n", NULL },
        { "unknown: key\n", NULL },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_BUF struct buf out = { 0 };

        check((add_rule(span_of(rows[i].before), &out) == 0) == (rows[i].after != NULL), "%s", rows[i].before);
        assert_holds(&out, span_of(rows[i].after));
    }
}

static void no_byte_is_lost_and_adding_again_changes_nothing(void **state)
{
    static const char *const parts[] = {
        "# note\n",
        "\n",
        "allow:\n",
        "allow: [a.test]\n",
        "allow: b.test # c\n",
        "allow:\n- c.test\n  # d\n",
        "deny:\n  - >-\n    d.test\n",
        "env:\n  A: |\n    \xc3\xa9\n",
        "labels: {a: b}\n",
        "allow:\n  - >-\n    e.test\n",
    };
    unsigned seed = 1;

    for (int round = 0; round < 2000; round++) {
        AUTO_BUF struct buf before = { 0 };
        AUTO_BUF struct buf after = { 0 };
        AUTO_BUF struct buf again = { 0 };
        size_t kept = 0;

        for (int left = rand_r(&seed) % 6; left; left--)
            buf_add_string(&before, parts[(size_t)rand_r(&seed) % COUNT(parts)]);
        check(add_rule(buf_span(&before), &after) == 0, "%s", buf_string(&before));
        for (const char *c = buf_string(&after); *c; c++)
            kept += *c == buf_string(&before)[kept];
        check(kept == buf_len(&before) && strstr(buf_string(&after), RULE), "%s", buf_string(&before));
        assert_int_equal(add_rule(buf_span(&after), &again), 0);
        assert_holds(&again, buf_span(&after));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rule_is_added_in_the_files_own_layout),
        cmocka_unit_test(no_byte_is_lost_and_adding_again_changes_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
