/* A spec through the public API: its stages, its config file, and what a misuse gets. */
#include "backend/backend.h"
#include "lib/fixture.h"

static void a_spec_changes_only_until_it_is_resolved(void **state)
{
    AUTO_HANDLE struct hushbox_spec *spec = resolved_with("memory=1g");
    AUTO_HANDLE struct hushbox_spec *grant = resolved_with("");

    assert_refused(hushbox_spec_set(spec, "memory", "2g", LAST_ERROR), -EINVAL, "has been used");
    assert_refused(hushbox_spec_set_command(spec, (const char *[]){ "sh", NULL }, LAST_ERROR), -EINVAL,
                   "has been used");
    assert_refused(hushbox_spec_give(spec, "A", "1", LAST_ERROR), -EINVAL, "has been used");
    assert_refused(hushbox_spec_load(spec, "cpus: 2", LAST_ERROR), -EINVAL, "has been used");
    assert_refused(hushbox_spec_set_grant(spec, grant, 0, LAST_ERROR), -EINVAL, "has been used");
    assert_int_equal(resolve(spec), 0);
    assert_int_equal(spec->spec.limits.memory_bytes, 1 << 30);
}

static void a_refused_spec_stays_refused(void **state)
{
    static const char *const rows[][2] = {
        { "workspace=.; no-workspace", "clashes" },
        { "image=debian:12; from=saved", "not both" },
        { "image=debian:12; fork=box", "leave out --image" },
        { "protect-replace", "name them with" },
        { "secret-in=KEY=body", "bound to no host" },
        { "secret=KEY@api.test; mount-secret=KEY", "choose one" },
        { "secret=KEY@api.test; secret-refresh=KEY=5m", "no source that can be read again" },
        { "secret=KEY@api.test", "KEY is not set" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_HANDLE struct hushbox_spec *spec = spec_with(rows[i][0]);

        assert_refused(resolve(spec), -EINVAL, rows[i][1]);
        assert_refused(resolve(spec), -EINVAL, "this spec was refused");
    }
}

static void a_bad_argument_is_refused_and_no_value_is_echoed(void **state)
{
    static const char *const rows[][2] = {
        { "memroy=1g", "did you mean --memory?" },
        { "memory", "--memory is empty" },
        { "memory=1k", "--memory '1k' is not valid; write a size of at least 4m" },
        { "ttl=0", "--ttl '0' is not valid" },
        { "kube-wait=11m", "at most 10m" },
        { "rm=perhaps", "--rm is a switch" },
        { "allow=a..test", "--allow: " },
        { "protect=a.test", "--protect: 'a.test' is not a network" },
        { "home=/home/me", "--home: '/home/me' is not a volume's name" },
        { "from=../box", "--from: the name is not valid" },
        { "secret=KEY", "--secret is incomplete" },
        { "secret=KEY=hunter2@api.test", "takes no value" },
        { "secret-from=KEY=hunter2", "takes a source, not a value" },
        { "host=ssh://me:hunter2@a.test", "--host: " },
    };
    AUTO_HANDLE struct hushbox_spec *spec = spec_with("");

    for (size_t i = 0; i < COUNT(rows); i++) {
        assert_refused(try_options(spec, rows[i][0]), -EINVAL, rows[i][1]);
        assert_null(strstr(last_error.message, "hunter2"));
    }
    assert_int_equal(resolve(spec), 0);
}

static void every_option_is_a_list_or_a_scalar_and_a_sensitive_one_is_not_given_back(void **state)
{
    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        AUTO_HANDLE struct hushbox_spec *spec = spec_with("");
        const struct hushbox_option *option = hushbox_option_at(id);
        bool is_list = option->flags & HUSHBOX_OPTION_LIST, is_shown = !(option->flags & HUSHBOX_OPTION_SENSITIVE);

        assert_ptr_equal(hushbox_option_find(option->name, NULL), option);
        set_any_value(spec, id);
        set_any_value(spec, id);
        check(spec->spec.options[id].count == 1u + is_list, "%s", option->name);
        check(!hushbox_spec_get_at(spec, option->name, 0) == !is_shown, "%s", option->name);
        check(!hushbox_spec_get(spec, option->name) == (is_list || !is_shown), "%s", option->name);
    }
    assert_null(hushbox_option_at(OPTION_COUNT));
}

static void every_row_names_a_backend_and_a_kind_of_credential_that_exist(void **state)
{
    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        const struct option_traits *traits = &option_traits[id];

        check(backend_named(traits->backend), "%s", option_table[id].name);
        check((traits->field == FIELD_CREDENTIAL) == !!secret_kind_of_option(id), "%s", option_table[id].name);
    }
}

static void an_argument_is_kept_in_its_normal_form(void **state)
{
    static const char *const rows[][4] = {
        /* the option, its argument, and what is kept before and after the test's folder, if that is in it */
        { "rm", "Yes", "true" },
        { "memory", " 1g ", "1g" },
        { "entrypoint", "", "" },
        { "volume", "cache:/mnt/", "cache:/mnt:rw" },
        { "volume", "cache:/mnt:direct", "cache:/mnt:direct" },
        { "volume", "cache:/mnt:direct,ro", "cache:/mnt:ro,direct" },
        { "volume", "cache:/mnt:ro:direct", "cache:/mnt:ro,direct" },
        { "volume", "cache:/a,direct", "cache:/a,direct:rw" },
        { "workspace", "~/project:rw,direct", "", "/home/project:direct" },
        { "workspace", "~/indirect", "", "/home/indirect:rw" },
        { "audit", "log ", "", "/work/log " },
        { "workspace", "~/project:cow", "", "/home/project:cow" },
        { "secret-from", "KEY=file:key", "KEY=file:", "/work/key" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_HANDLE struct hushbox_spec *spec = spec_with("");
        AUTO_BUF struct buf expected = { 0 };

        buf_printf(&expected, "%s%s%s", rows[i][2], rows[i][3] ? test_root : "", rows[i][3] ? rows[i][3] : "");
        assert_int_equal(hushbox_spec_set(spec, rows[i][0], rows[i][1], NULL), 0);
        assert_string_equal(hushbox_spec_get_at(spec, rows[i][0], 0), buf_string(&expected));
    }
}

static void a_config_file_lies_under_the_flags(void **state)
{
    AUTO_HANDLE struct hushbox_spec *spec = spec_with("config=../config.yaml; memory=2g; allow=b.test; no-workspace");

    write_file("../config.yaml", "memory: 1g\ncpus: 3\nallow: a.test\nworkspace: .\n");
    assert_int_equal(resolve(spec), 0);
    assert_string_equal(hushbox_spec_get(spec, "memory"), "2g");
    assert_int_equal(spec->spec.limits.millicpus, 3000);
    assert_int_equal(spec->spec.policy.rule_count, 2);
    assert_string_equal(spec->spec.workspace, "");
}

static void a_config_in_the_workspace_names_things_of_the_host_only_if_trusted(void **state)
{
    AUTO_HANDLE struct hushbox_spec *untrusted = spec_with("config=config.yaml");
    AUTO_HANDLE struct hushbox_spec *trusted = spec_with("config=config.yaml; trust-config");

    write_file("config.yaml", "volume: /srv:/mnt\n");
    assert_refused(resolve(untrusted), -EINVAL, "it sets volume");
    assert_int_equal(resolve(trusted), 0);
}

static void a_config_takes_every_option_but_those_for_flags_only(void **state)
{
    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        AUTO_HANDLE struct hushbox_spec *flags = spec_with("");
        AUTO_HANDLE struct hushbox_spec *loaded = spec_with("");
        AUTO_BUF struct buf text = { 0 };

        set_any_value(flags, id);
        buf_printf(&text, "%s: '%s'", option_table[id].name, spec_get(&flags->spec, id));

        int r = hushbox_spec_load(loaded, buf_string(&text), LAST_ERROR);
        check((r < 0) == (option_traits[id].config == OPTION_IN_FLAG_ONLY), "%s", buf_string(&text));
        if (r == 0)
            assert_string_equal(spec_get(&loaded->spec, id), spec_get(&flags->spec, id));
    }
}

static void a_call_refuses_a_spec_that_is_for_another(void **state)
{
    static const char *const rows[][2] = {
        { "detach", "hushbox_create()" },
        { "dry-run", "hushbox_spec_describe()" },
        { "revoke=KEY", "--revoke does not apply here" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_HANDLE struct hushbox_spec *spec = spec_with(rows[i][0]);
        struct hushbox_process *process = NULL;

        assert_refused(hushbox_run(spec, NULL, &process, LAST_ERROR), -EINVAL, rows[i][1]);
        assert_null(process);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        caller_test(a_spec_changes_only_until_it_is_resolved),
        caller_test(a_refused_spec_stays_refused),
        caller_test(a_bad_argument_is_refused_and_no_value_is_echoed),
        caller_test(every_option_is_a_list_or_a_scalar_and_a_sensitive_one_is_not_given_back),
        cmocka_unit_test(every_row_names_a_backend_and_a_kind_of_credential_that_exist),
        caller_test(an_argument_is_kept_in_its_normal_form),
        caller_test(a_config_file_lies_under_the_flags),
        caller_test(a_config_in_the_workspace_names_things_of_the_host_only_if_trusted),
        caller_test(a_config_takes_every_option_but_those_for_flags_only),
        caller_test(a_call_refuses_a_spec_that_is_for_another),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
