/* A named sandbox's spec, into its record and back. */
#include "lib/fixture.h"
#include "lib/sandbox.h"

static bool has_text(const struct item *item, const char *text)
{
    for (size_t i = 0; i < item->fields.count; i++)
        if (strstr(item->fields.items[i], text))
            return true;
    return false;
}

static void every_stored_option_comes_back_and_no_other(void **state)
{
    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        AUTO_HANDLE struct hushbox_spec *made = spec_with("");
        AUTO_HANDLE struct hushbox_spec *loaded = spec_with("");

        set_any_value(made, id);

        AUTO_ITEM struct item item = record_of(made);
        assert_int_equal(stored_get(&item, loaded, NULL), 0);
        check(loaded->spec.options[id].count == option_traits[id].is_stored, "%s", option_table[id].name);
        if (option_traits[id].is_stored)
            assert_string_equal(spec_get(&loaded->spec, id), spec_get(&made->spec, id));
    }
}

static void a_record_has_the_command_the_folder_and_the_placeholder_but_no_value(void **state)
{
    AUTO_HANDLE struct hushbox_spec *made = spec_with("secret=KEY@api.test; env=PASSED; env=LITERAL=in-the-open");

    assert_int_equal(hushbox_spec_give(made, "KEY", SECRET_VALUE, NULL), 0);
    assert_int_equal(hushbox_spec_give(made, "PASSED", "passed-by-name", NULL), 0);
    assert_int_equal(hushbox_spec_set_command(made, (const char *[]){ "echo", "a=b c", NULL }, NULL), 0);
    assert_true(resolve(made) == 0 && stored_check(made, NULL) == 0);

    AUTO_ITEM struct item item = record_of(made);
    assert_true(has_text(&item, "in-the-open"));
    assert_false(has_text(&item, SECRET_VALUE) || has_text(&item, "passed-by-name"));

    assert_int_equal(chdir("/"), 0);

    AUTO_HANDLE struct hushbox_spec *loaded = spec_with("");
    assert_true(stored_get(&item, loaded, NULL) == 0 && sandbox_compile(&item, loaded, NULL) == 0);
    assert_string_equal(loaded->spec.command.items[1], "a=b c");
    assert_string_equal(loaded->spec.workspace, made->spec.workspace);
    assert_string_equal(loaded->spec.secrets[0].placeholder, made->spec.secrets[0].placeholder);
    assert_null(loaded->spec.secrets[0].value);
}

static void an_option_with_a_credential_is_not_stored(void **state)
{
    static const char *const rows[][2] = {
        { "env=TOKEN=ghp_0123456789abcdefghijABCDEFGHIJ012345", "the value of -e TOKEN is a credential" },
        { "secret=KEY@api.test; label=note=" SECRET_VALUE, "--label has a credential" },
    };

    assert_int_equal(setenv("KEY", SECRET_VALUE, 1), 0);
    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_HANDLE struct hushbox_spec *made = resolved_with(rows[i][0]);

        assert_refused(stored_check(made, &last_error), -EINVAL, rows[i][1]);
    }
}

static void a_record_from_a_newer_release_is_refused(void **state)
{
    static const char *const rows[][2] = {
        { "option.memory=1g" },
        { "option.no-such-limit=1g", "use a newer one" },
        { "option.memory=plenty", "is not valid" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_HANDLE struct hushbox_spec *loaded = spec_with("");
        AUTO_ITEM struct item item = { .name = "box" };

        strv_add(&item.fields, span_of(rows[i][0]));

        int r = stored_get(&item, loaded, &last_error);
        r = r < 0 ? r : sandbox_compile(&item, loaded, &last_error);
        if (rows[i][1])
            assert_refused(r, -EINVAL, rows[i][1]);
        else
            assert_int_equal(r, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        caller_test(every_stored_option_comes_back_and_no_other),
        caller_test(a_record_has_the_command_the_folder_and_the_placeholder_but_no_value),
        caller_test(an_option_with_a_credential_is_not_stored),
        caller_test(a_record_from_a_newer_release_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
