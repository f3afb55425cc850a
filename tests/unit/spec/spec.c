#include "credential/placeholder.h"
#include "spec/config.h"
#include "spec/key_shapes.h"
#include "spec/units.h"
#include "unit.h"
#include "workspace/env/env_file.h"

/* Writes each entry as NAME<VALUE>, or NAME alone. */
static int read_env_file(const char *text, struct buf *out, struct error *error)
{
    struct env_entry entry = { 0 };
    size_t offset = 0;
    int r;

    while ((r = env_file_next(span_of(text), &offset, &entry, error)) == 1)
        buf_printf(out, entry.has_value ? "%.*s<%s>" : "%.*s%s", SPAN_ARG(entry.name), buf_string(&entry.value));
    buf_free(&entry.value);
    return r;
}

static void env_files_are_read_as_dotenv_libraries_read_them(void **state)
{
    static const char *const rows[][2] = {
        { "# note\n\n  export A = 1 2  # one\nB=", "A<1 2>B<>" },
        { "export=1\nexported=2", "export<1>exported<2>" },
        { "A=p#ss\nB=#x\nC= #x", "A<p#ss>B<#x>C<>" },
        { "A=\"1\\n\\\"\\q # x\"#y", "A<1\n\"\\q # x>" },
        { "A='$B\\n'\nB=`\"'`", "A<$B\\n>B<\"'>" },
        { "A=\"one\ntwo\"\nB=x=y", "A<one\ntwo>B<x=y>" },
        { "A\xc2\xa0=\xc2\xa0x\xc2\xa0", "A<x>" },
        { "A=1\nB # from the caller", "A<1>B" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_BUF struct buf out = { 0 };

        assert_int_equal(read_env_file(rows[i][0], &out, NULL), 0);
        assert_holds(&out, span_of(rows[i][1]));
    }
}

static void an_env_file_error_gives_the_line_and_no_value(void **state)
{
    static const char *const rows[][2] = {
        { "A=1\n\nB=\"hunter2\nC=3", "line 3: a quote" }, { "A='x\ny'\nB='x'hunter2", "line 3: text follows" },
        { "A: hunter2", "line 1: this is not" },          { "A hunter2", "line 1: this is not" },
        { "1A=hunter2", "line 1: this is not" },          { "A=\xe2\x80\x9chunter2", "line 1: the value starts" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_BUF struct buf out = { 0 };
        struct error error;

        assert_int_equal(read_env_file(rows[i][0], &out, &error), -EINVAL);
        check(strstr(error.message, rows[i][1]) && !strstr(error.message, "hunter2"), "%s", error.message);
    }
}

static void quantities_are_positive_and_do_not_overflow(void **state)
{
    static const struct {
        bool (*parse)(struct span, uint64_t *);
        const char *text;
        uint64_t value; /* 0 if refused */
    } rows[] = {
        { units_parse_size, "512", 512 },
        { units_parse_size, "1.5g", 3ULL << 29 },
        { units_parse_size, "2 GiB", 2ULL << 30 },
        { units_parse_size, "0" },
        { units_parse_size, "-1" },
        { units_parse_size, "g" },
        { units_parse_size, "1.2.3" },
        { units_parse_size, "1g1m" },
        { units_parse_size, "16777216t" },
        { units_parse_time, "90", 90000 },
        { units_parse_time, "1h30m250ms", 5400250 },
        { units_parse_time, ".5s", 500 },
        { units_parse_time, "" },
        { units_parse_time, "1h30" },
        { units_parse_time, "0.0001" },
        { units_parse_time, "18446744073709551617" },
        { units_parse_thousandths, "0.25", 250 },
        { units_parse_thousandths, "1e3" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        uint64_t value;
        bool valid = rows[i].parse(span_of(rows[i].text), &value);

        check(rows[i].value ? valid && value == rows[i].value : !valid, "%s", rows[i].text);
    }
}

static void config_keys_are_the_long_options(void **state)
{
    static const struct {
        const char *text;
        enum option_id id;
        const char *values;
        bool needs_trust;
    } rows[] = {
        { "allow: [a.test, '*.b.test']", OPTION_ALLOW, "a.test|*.b.test" },
        { "{\n\t\"allow\": \"a.test\"\n}", OPTION_ALLOW, "a.test" },
        { "allow: &a [a.test]\ndeny: *a", OPTION_DENY, "a.test" },
        { "# nothing\n", OPTION_ALLOW, "" },
        { "env: {A: 010, B: no, C: ''}", OPTION_ENV, "A=010|B=no|C=" },
        { "no_workspace: yes", OPTION_NO_WORKSPACE, "true" },
        { "env: {A: }", OPTION_ENV, "A", true },
        { "env: [A]", OPTION_ENV, "A", true },
        { "allow: 'a.test,GET HOST:80'", OPTION_ALLOW, "a.test,GET HOST:80", true },
        { "allow: host.hushbox.internal.:80", OPTION_ALLOW, "host.hushbox.internal.:80", true },
        { "audit: ./log", OPTION_AUDIT, "/project/log", true },
        { "volumes: ['./a:/b:ro']", OPTION_VOLUME, "/project/a:/b:ro", true },
        { "secrets: {KEY: {for: [a.test, b.test]}}", OPTION_SECRET, "KEY@a.test|KEY@b.test", true },
        { "secrets: {KEY: {for: a.test, from: 'file:k'}}", OPTION_SECRET_FROM, "KEY=file:/project/k", true },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_SPEC struct spec spec = { 0 };
        AUTO_BUF struct buf values = { 0 };
        struct error error;

        check(config_parse(span_of(rows[i].text), "/project", &spec, &error) == 0, "%s", error.message);
        strv_join(&spec.options[rows[i].id], "|", &values);
        assert_holds(&values, span_of(rows[i].values));
        check(!config_needs_trust(&spec) == !rows[i].needs_trust, "%s", rows[i].text);
    }
}

static void a_config_error_gives_the_line_and_no_value(void **state)
{
    static const char *const rows[][2] = {
        { "quiet: true\nalow: a.test", "line 2: unknown key alow; did you mean allow?" },
        { "memory: 1g\nmemory: 2g", "line 2: 'memory' is given twice" },
        { "allow:\n- a.test\n- '*'", "line 3: --allow" },
        { "allow: [*.a.test]", "line 1: not valid YAML" },
        { "trust-config: true", "line 1: 'trust-config' cannot" },
        { "quiet: true\n---\nquiet: true", "line 2: a second document" },
        { "allow: &a [*a]", "line 1: 'allow' takes text" },
        { "allow: [[[[[[[[[[[[[[[[[]]]]]]]]]]]]]]]]]", "line 1: nested" },
        { "secrets:\n  KEY: hunter2", "line 2: a secret needs" },
        { "secrets:\n  KEY:\n    value: hunter2", "line 3: a secret has" },
        { "secrets: {KEY: {for: a.test, from: hunter2}}", "line 1: --secret-from" },
        { "upstream-proxy: socks5://me:hunter2@a.test", "line 1: --upstream-proxy" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_SPEC struct spec spec = { 0 };
        struct error error = { "" };

        check(config_parse(span_of(rows[i][0]), "/", &spec, &error) < 0, "%s", rows[i][0]);
        check(strstr(error.message, rows[i][1]) && !strstr(error.message, "hunter2"), "%s", error.message);
    }
}

static void aliases_cannot_blow_a_config_up(void **state)
{
    /* A start, what is repeated inside an anchor, a middle, and the repeated alias. */
    static const char *const rows[][5] = {
        { "command: [&a ", "xxxxxxxxxxxxxxxx", "", ", *a", "]" },
        { "env: [&a A=", "xxxxxxxxxxxxxxxx", "", ", *a", "]" },
        { "env: &a {", "A: , ", "}", "\nenv: *a", "" },
        { "secrets: {A: &a {for: a.test", ", in: []", "}", ", A: *a", "}" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        for (size_t count = 10; count <= 1000; count *= 100) {
            AUTO_SPEC struct spec spec = { 0 };
            AUTO_BUF struct buf text = { 0 };
            struct error error = { "" };

            for (size_t part = 0; part < COUNT(rows[i]); part++)
                add_repeated(&text, rows[i][part], part % 2 ? count : 1);
            int r = config_parse(buf_span(&text), "/", &spec, &error);
            check(count == 10 ? r == 0 : strstr(error.message, "use fewer") != NULL, "row %zu: %s", i, error.message);
        }
    }
}

static void flags_add_to_a_configs_lists_and_override_its_scalars(void **state)
{
    AUTO_SPEC struct spec flags = { 0 };
    AUTO_SPEC struct spec config = { 0 };

    assert_int_equal(config_parse(SPAN("{allow: b.test, memory: 2g}"), "/", &flags, NULL), 0);
    assert_int_equal(config_parse(SPAN("{allow: a.test, memory: 1g, cpus: 3}"), "/", &config, NULL), 0);
    assert_int_equal(config_merge(&flags, &config, NULL), 0);
    assert_true(strv_has(&flags.options[OPTION_ALLOW], "a.test") && strv_has(&flags.options[OPTION_ALLOW], "b.test"));
    assert_string_equal(spec_get(&flags, OPTION_MEMORY), "2g");
    assert_string_equal(spec_get(&flags, OPTION_CPUS), "3");
}

static void a_proxy_url_gives_a_port_and_a_login(void **state)
{
    static const struct {
        const char *url;
        uint16_t port; /* 0 if refused */
        const char *login;
    } rows[] = {
        { "proxy.test", 80 },
        { "HTTP://[2001:db8::1]:3128/", 3128 },
        { "http://me:p%40s/s@@proxy.test:8", 8, "me:p@s/s@" },
        { "http://token@proxy.test", 80, "token:" },
        { "http://@proxy.test", 80 },
        { "https://proxy.test" },
        { "http://me:pass@" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        struct proxy proxy = { 0 };

        check((proxy_parse(span_of(rows[i].url), &proxy, NULL) == 0 ? proxy.at.port : 0) == rows[i].port, "%s",
              rows[i].url);
        check(span_is(proxy.login ? secret_expose(proxy.login) : SPAN(""), rows[i].login), "%s", rows[i].url);
        secret_free(proxy.login);
    }
}

static void no_proxy_respects_labels_networks_and_ports(void **state)
{
    static const struct {
        const char *list;
        bool bypassed;
    } rows[] = {
        { "*", true },
        { "x.test, Corp.test", true },
        { ".corp.test", true },
        { "*.corp.test", true },
        { "10.0.0.0/8", true },
        { "corp.test:443", true },
        { "corp.test:80", false },
        { "orp.test", false },
        { "10.9.0.0/16", false },
        { ",. ,", false },
        { "", false },
    };
    struct address address;

    assert_true(address_parse(SPAN("10.1.2.3"), &address));
    for (size_t i = 0; i < COUNT(rows); i++)
        check(proxy_is_bypassed(span_of(rows[i].list), "git.corp.test", &address, 443) == rows[i].bypassed, "%s",
              rows[i].list);
}

static void a_placeholder_keeps_only_a_public_prefix_and_the_length(void **state)
{
    static const struct {
        const char *value, *start;
        size_t len;
    } rows[] = {
        { "sk-ant-api03-madeupmadeupmadeupmadeupmadeup", "sk-ant-api03-hushbox", 43 },
        { "xoxb-madeupmadeupmade", "xoxb-", 21 },
        { "acme_madeupmadeupmadeupmadeup", "hushbox", 29 },
        { "ghp_madeup", "ghp_hushbox", 28 },
        { "sk-", "hushbox", 24 },
        { "p@ s\n", "hushbox", 23 },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_FREE char *one = NULL;
        AUTO_FREE char *other = NULL;
        struct secret *secret;

        assert_int_equal(secret_new(span_of(rows[i].value), &secret), 0);
        assert_false(placeholder_make(secret, &one) || placeholder_make(secret, &other));
        secret_free(secret);
        check(span_starts(span_of(one), rows[i].start) && strlen(one) == rows[i].len, "%s", one);
        check(placeholder_is_valid(span_of(one)) && !span_is(span_of(other), one) && !strstr(one, "madeup"), "%s", one);
    }
}

static void a_value_is_told_from_a_variables_name(void **state)
{
    static const struct {
        const char *text;
        bool is_value;
    } rows[] = {
        { "ghp_madeUpMadeUpMadeUp", true },     { "npm_made_Up_Made_Up_Made", true },
        { "ASIAMADEUPMADEUPMADE", true },       { "0123456789abcdef", true },
        { "AWS_S3_BUCKET_2024_BACKUP", false }, { "npm_config_userconfig", false },
        { "ASIA_PACIFIC_ENDPOINT_URL", false },
    };

    for (size_t i = 0; i < COUNT(rows); i++)
        check(key_shapes_like_value(span_of(rows[i].text)) == rows[i].is_value, "%s", rows[i].text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(env_files_are_read_as_dotenv_libraries_read_them),
        cmocka_unit_test(an_env_file_error_gives_the_line_and_no_value),
        cmocka_unit_test(quantities_are_positive_and_do_not_overflow),
        cmocka_unit_test(config_keys_are_the_long_options),
        cmocka_unit_test(a_config_error_gives_the_line_and_no_value),
        cmocka_unit_test(aliases_cannot_blow_a_config_up),
        cmocka_unit_test(flags_add_to_a_configs_lists_and_override_its_scalars),
        cmocka_unit_test(a_proxy_url_gives_a_port_and_a_login),
        cmocka_unit_test(no_proxy_respects_labels_networks_and_ports),
        cmocka_unit_test(a_placeholder_keeps_only_a_public_prefix_and_the_length),
        cmocka_unit_test(a_value_is_told_from_a_variables_name),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
