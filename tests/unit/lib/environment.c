/* What a guest gets of its caller's variables, and where a secret's value is looked for. */
#include "lib/fixture.h"

static void the_guest_inherits_only_the_terminal_and_the_locale(void **state)
{
    assert_true(setenv("TERM", "xterm", 1) == 0 && setenv("LC_TIME", "C", 1) == 0);
    assert_true(setenv("LC_SMUGGLED", "1", 1) == 0 && setenv("EDITOR", "vi", 1) == 0);

    AUTO_HANDLE struct hushbox_spec *spec = resolved_with("");
    assert_string_equal(strv_get(&spec->spec.inherited, "TERM"), "xterm");
    assert_string_equal(strv_get(&spec->spec.inherited, "LC_TIME"), "C");
    assert_int_equal(spec->spec.inherited.count, 2);
    assert_int_equal(spec->spec.variables.count, 0);
}

static void a_flag_wins_over_an_env_file_and_a_later_one_over_an_earlier(void **state)
{
    static const char *const rows[][2] = {
        { "env=A", "caller" },
        { "env=A=1; env=A=2", "2" },
        { "env-file=../first", "first" },
        { "env-file=../first; env-file=../second", "second" },
        { "env=A=flag; env-file=../first", "flag" },
        { "env=UNSET", NULL },
    };

    assert_int_equal(setenv("A", "caller", 1), 0);
    write_file("../first", "A=first\n");
    write_file("../second", "A=second\n");
    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_HANDLE struct hushbox_spec *spec = resolved_with(rows[i][0]);

        assert_int_equal(spec->spec.variables.count, rows[i][1] != NULL);
        if (rows[i][1])
            assert_string_equal(strv_get(&spec->spec.variables, "A"), rows[i][1]);
    }
}

static void a_secret_comes_from_its_source(void **state)
{
    static const char *const rows[][2] = {
        { "", "made-up-from-the-caller" },
        { "env-file=../env", "made-up-from-an-env-file" },
        { "secret-from=KEY=env:OTHER", "made-up-from-another-name" },
        { "secret-from=KEY=file:../key", "made-up-from-a-file" },
    };

    assert_true(setenv("KEY", "made-up-from-the-caller", 1) == 0 &&
                setenv("OTHER", "made-up-from-another-name", 1) == 0);
    write_file("../env", "KEY=made-up-from-an-env-file\n");
    write_file("../key", "made-up-from-a-file\n");
    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_HANDLE struct hushbox_spec *spec = spec_with("secret=KEY@api.test");

        check(try_options(spec, rows[i][0]) == 0 && resolve(spec) == 0, "%s", last_error.message);
        check(span_is(secret_expose(spec->spec.secrets[0].value), rows[i][1]), "%s", rows[i][0]);
    }
}

static void the_guests_copy_of_an_env_file_has_the_placeholder(void **state)
{
    write_file(".env", "KEY=" SECRET_VALUE "\nMODE=test\n");

    AUTO_HANDLE struct hushbox_spec *spec = resolved_with("secret=KEY@api.test; env-file=.env");
    assert_int_equal(spec->spec.stand_in_count, 1);

    const char *copy = buf_string(&spec->spec.stand_ins[0].content);
    assert_true(strstr(copy, "MODE=test") && strstr(copy, spec->spec.secrets[0].placeholder));
    assert_null(strstr(copy, SECRET_VALUE));
}

static void no_variable_hands_the_guest_a_brokered_value(void **state)
{
    static const char *const rows[] = { "env=KEY", "env=COPY", "env=URL=https://api.test/?key=" SECRET_VALUE };

    assert_true(setenv("KEY", SECRET_VALUE, 1) == 0 && setenv("COPY", SECRET_VALUE, 1) == 0);
    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_HANDLE struct hushbox_spec *plain = resolved_with(rows[i]);
        AUTO_HANDLE struct hushbox_spec *brokered = spec_with(rows[i]);

        assert_non_null(strstr(plain->spec.variables.items[0], SECRET_VALUE));
        assert_int_equal(try_options(brokered, "secret=KEY@api.test"), 0);

        int r = resolve(brokered);
        assert_null(strstr(last_error.message, SECRET_VALUE));
        for (size_t v = 0; v < brokered->spec.variables.count && r == 0; v++)
            check(!strstr(brokered->spec.variables.items[v], SECRET_VALUE), "%s", rows[i]);
    }
}

static void a_wipe_takes_the_value_and_its_copies_and_nothing_else(void **state)
{
    char key[] = "KEY=" SECRET_VALUE, copy[] = "COPY=x" SECRET_VALUE, other[] = "OTHER=stays";
    AUTO_HANDLE struct hushbox_spec *wiping = spec_with("secret=KEY@api.test");

    assert_true(putenv(key) == 0 && putenv(copy) == 0 && putenv(other) == 0);
    hushbox_spec_free(resolved_with("secret=KEY@api.test"));
    assert_true(getenv("KEY") && getenv("COPY"));
    assert_int_equal(hushbox_spec_resolve(wiping, HUSHBOX_WIPE_ENVIRONMENT, NULL), 0);
    assert_false(getenv("KEY") || getenv("COPY"));
    assert_string_equal(getenv("OTHER"), "stays");
    clearenv();
}

static void a_dry_run_keeps_no_value(void **state)
{
    assert_int_equal(setenv("KEY", SECRET_VALUE, 1), 0);

    AUTO_HANDLE struct hushbox_spec *spec = resolved_with("dry-run; secret=KEY@api.test; env=A=1");
    assert_null(spec->spec.secrets[0].value);
    assert_string_equal(strv_get(&spec->spec.variables, "A"), "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        caller_test(the_guest_inherits_only_the_terminal_and_the_locale),
        caller_test(a_flag_wins_over_an_env_file_and_a_later_one_over_an_earlier),
        caller_test(a_secret_comes_from_its_source),
        caller_test(the_guests_copy_of_an_env_file_has_the_placeholder),
        caller_test(no_variable_hands_the_guest_a_brokered_value),
        caller_test(a_wipe_takes_the_value_and_its_copies_and_nothing_else),
        caller_test(a_dry_run_keeps_no_value),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
