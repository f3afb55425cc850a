/* Requests within and beyond an operator's grant. The loops over the option table cover each new option too. */
#include "lib/grant.h"
#include "lib/fixture.h"
#include "lib/sandbox.h"

#define GRANTED_SECRET "secret=KEY@api.test,GET other.test/v1/*; secret-in=KEY=query"

static struct hushbox_spec *grant_with(const char *options)
{
    assert_int_equal(setenv("KEY", SECRET_VALUE, 1), 0);
    return resolved_with(options);
}

static struct hushbox_spec *request_with(const struct hushbox_spec *grant, const char *options, unsigned flags)
{
    struct hushbox_spec *request = spec_with(options);

    assert_int_equal(hushbox_spec_set_grant(request, grant, flags, LAST_ERROR), 0);
    return request;
}

static void only_the_options_named_here_are_open_to_a_tenant(void **state)
{
    static const char open_options[] =
        "secret login github ssh-agent sign-commits git-push on-foreign "
        "secret-in on-misuse mount-secret env allow allow-private passthrough deny image from fork entrypoint "
        "user no-workspace workdir memory cpus pids disk timeout ttl idle name label detach rm";
    AUTO_HANDLE struct hushbox_spec *grant = grant_with("");

    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        AUTO_HANDLE struct hushbox_spec *request = request_with(grant, "", 0);
        const char *name = option_table[id].name;

        set_any_value(request, id);

        int r = handle_compile(request, &last_error);
        bool is_forbidden = r == -EPERM && strstr(last_error.message, "is the operator's to set");
        check(is_forbidden == (option_traits[id].tenant == TENANT_FORBIDDEN), "%s: %s", name, last_error.message);
        check(!is_forbidden || strstr(last_error.message, name), "%s: %s", name, last_error.message);
        check(option_traits[id].field == FIELD_LIMIT || is_forbidden != span_among(span_of(name), open_options), "%s",
              name);
        check(option_traits[id].tenant != TENANT_FREE || r != -EPERM, "%s: %s", name, last_error.message);
    }
}

/* `number` is of MiB or of minutes, if the limit takes no bare number of that size. */
static void set_limit(struct hushbox_spec *handle, enum option_id id, unsigned number)
{
    char text[16];

    snprintf(text, sizeof(text), "%um", number);
    if (hushbox_spec_set(handle, option_table[id].name, text, NULL) == 0)
        return;
    snprintf(text, sizeof(text), "%u", number);
    assert_int_equal(hushbox_spec_set(handle, option_table[id].name, text, NULL), 0);
}

static void check_limit_is_capped(enum option_id id, int (*compile)(struct hushbox_spec *, struct error *))
{
    static const struct {
        unsigned asked; /* 0 for nothing */
        int result;
        uint64_t eighths; /* of the grant's limit, which the request then has */
    } rows[] = { { 0, 0, 8 }, { 4, 0, 4 }, { 8, 0, 8 }, { 9, -EPERM } };
    AUTO_HANDLE struct hushbox_spec *grant = spec_with("");
    const char *name = option_table[id].name;

    set_limit(grant, id, 8);
    assert_int_equal(resolve(grant), 0);

    uint64_t most = spec_limit(&grant->spec.limits, id);
    check(most > 0, "%s", name);
    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_HANDLE struct hushbox_spec *request = request_with(grant, "", 0);

        if (rows[i].asked)
            set_limit(request, id, rows[i].asked);
        check(compile(request, &last_error) == rows[i].result, "%s %u", name, rows[i].asked);
        if (rows[i].result < 0)
            check(strstr(last_error.message, name) && strstr(last_error.message, "limit of 8"), "%s",
                  last_error.message);
        else
            check(spec_limit(&request->spec.limits, id) == most / 8 * rows[i].eighths, "%s %u", name, rows[i].asked);
    }
}

static void every_limit_is_capped_for_a_sandbox_and_for_an_exec(void **state)
{
    size_t count = 0, exec_count = 0;

    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        if (option_traits[id].tenant != TENANT_CAP_LIMIT)
            continue;
        check_limit_is_capped(id, handle_compile);
        count++;
        if (option_table[id].flags & HUSHBOX_OPTION_EXEC) {
            check_limit_is_capped(id, grant_compile_exec);
            exec_count++;
        }
    }
    assert_true(count >= 7 && exec_count >= 1);
}

static const struct {
    const char *grant, *request;
    const char *refusal; /* NULL if the request is within the grant */
} requests[] = {
    { "", "memory=1t" },
    { "", "pids=4096" },
    { "", "pids=4097", "limit of 4096" },
    { "pids=9000", "pids=9000" },

    { "allow=*.shop.test", "allow=api.shop.test" },
    { "allow=*.shop.test", "allow=GET api.shop.test/v1/*" },
    { "allow=*.shop.test", "allow=shop.test", "not within" },
    { "allow=api.test", "allow=api.test:22", "not within" },
    { "allow=api.test:443", "allow=api.test", "put ':443'" },
    { "allow=GET api.test/v1/*", "allow=POST api.test/v1/*", "not within" },
    { "allow=public", "allow=api.test" },
    { "allow=public", "allow=10.1.2.3", "not within" },
    { "allow=api.test", "allow=public", "not within" },
    { "allow=api.test", "allow-private=api.test", "not within" },
    { "allow-private=api.test", "allow-private=api.test" },
    { "allow=GET api.test", "passthrough=api.test", "not within" },
    { "passthrough=api.test", "passthrough=api.test" },
    { "allow=host:8080", "allow=host:8080", "port of the host" },
    { "", "deny=api.test" },

    { GRANTED_SECRET, "secret=KEY@api.test" },
    { GRANTED_SECRET, "secret=KEY@GET other.test/v1/items" },
    { GRANTED_SECRET, "secret=KEY@other.test", "the operator's targets" },
    { GRANTED_SECRET "; allow=public", "secret=KEY@thief.test", "the operator's targets" },
    { GRANTED_SECRET, "secret-in=KEY=query; secret=KEY@api.test" },
    { GRANTED_SECRET, "secret-in=KEY=body; secret=KEY@api.test", "the operator's targets and places" },
    { GRANTED_SECRET, "secret-in=KEY=header:X-Echo; secret=KEY@api.test", "the operator's targets and places" },
    { "secret=KEY@api.test", "mount-secret=KEY", "the operator's targets" },
    { "mount-secret=KEY", "mount-secret=KEY" },
    { "allow=api.test", "secret=OWN@api.test" },
    { "allow=api.test", "secret=OWN@other.test", "not within" },
    /* Unread requests could name another host behind the same address. */
    { GRANTED_SECRET, "allow=api.test:443", "not within" },

    { "github=acme/app; github=acme/docs", "github=acme/docs" },
    { "github=acme/app", "github=acme/other", "not among the operator's" },
    { "github=acme/app", "secret=GITHUB_TOKEN@GET api.github.com", "the operator's targets" },
    { "allow=public", "github=acme/app", "not among the operator's" },
    { "login=/a/auth.json@api.test", "login=/a/auth.json@api.test" },
    { "login=/a/auth.json@api.test", "login=/b/a/auth.json@api.test", "not among the operator's" },
    { "allow=api.test", "login=/a/auth.json@api.test", "not among the operator's" },
    { "ssh-agent=git@a.test", "ssh-agent=git@a.test" },
    { "ssh-agent=git@a.test", "ssh-agent=root@a.test", "not among the operator's" },
    { "sign-commits", "sign-commits=true" },
    { "", "sign-commits=false" },
    { "sign-commits=false", "sign-commits=true", "not among the operator's" },

    { "on-misuse=block", "on-misuse=stop" },
    { "on-misuse=block", "on-misuse=pass", "laxer" },
    { "on-foreign=pass", "on-foreign=block" },
    { "on-foreign=pass", "on-foreign=pass" },
    { "", "on-foreign=pass", "'on-foreign' cannot be laxer" },
    { "rm", "rm=true" },
    { "rm", "rm=false", "laxer" },

    { "", "git-push=main" },
    { "git-push=agent/*,:agent/*", "git-push=refs/heads/agent/7/*,:agent/7" },
    { "git-push=agent/*", "git-push=agent/7; git-push=main", "'main' is not within" },
    { "git-push=agent/*", "git-push=agent*", "not within" },
    { "git-push=agent/*", "git-push=:agent/7", "not within" },
    { "git-push=*", "git-push=refs/*", "not within" },

    { "", "user=root" },
    { "user=app", "user=app" },
    { "user=app", "user=root", "'user' is the operator's" },

    { "image=debian:12", "image=docker.io/library/debian:12" },
    { "image=debian:12", "image=debian:11", "--allow-image" },
    { "allow-image=ghcr.io/shop/*", "image=ghcr.io/shop/app:1" },
    { "allow-image=ghcr.io/shop/*", "image=ghcr.io/other/app:1", "--allow-image" },
    { "", "image=debian:12", "--allow-image" },

    { "", "env=A=1" },
    { "", "env=HOME", "variable of the host" },
};

/* As grant_with(), but no source is read, so it needs no login file and no agent. */
static struct hushbox_spec *unread_grant_with(const char *options)
{
    struct hushbox_spec *grant = spec_with(options);

    check(handle_compile(grant, &last_error) == 0, "%s: %s", options, last_error.message);
    FOR_EACH (struct spec_secret, secret, grant->spec.secrets, grant->spec.secret_count)
        assert_int_equal(secret_new(SPAN(SECRET_VALUE), &secret->value), 0);
    grant->stage = SPEC_RESOLVED;
    return grant;
}

static void a_request_is_refused_only_beyond_its_grant(void **state)
{
    for (size_t i = 0; i < COUNT(requests); i++) {
        AUTO_HANDLE struct hushbox_spec *grant = unread_grant_with(requests[i].grant);
        AUTO_HANDLE struct hushbox_spec *request = request_with(grant, requests[i].request, 0);
        const char *refusal = requests[i].refusal;
        int r = handle_compile(request, &last_error);

        check(refusal ? r == -EPERM && strstr(last_error.message, refusal) : r == 0, "'%s' under '%s': %s",
              requests[i].request, requests[i].grant, r ? last_error.message : "passed");
    }
}

static void every_other_cap_has_a_request_within_it_and_one_beyond(void **state)
{
    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        size_t within = 0, beyond = 0;

        for (size_t i = 0; i < COUNT(requests); i++)
            if (span_is(span_until(span_of(requests[i].request), "="), option_table[id].name))
                ++*(requests[i].refusal ? &beyond : &within);
        if (option_traits[id].tenant > TENANT_FREE && option_traits[id].tenant != TENANT_CAP_LIMIT)
            check(within && beyond, "add rows for --%s", option_table[id].name);
    }
}

static void a_request_gets_the_restrictions_unasked_and_the_rest_by_flag(void **state)
{
    AUTO_HANDLE struct hushbox_spec *grant = grant_with("secret=KEY@api.test; allow=a.test; deny=b.test; hide=private; "
                                                        "git-push=agent/*");
    AUTO_HANDLE struct hushbox_spec *narrower = request_with(grant, "git-push=agent/7", 0);
    AUTO_HANDLE struct hushbox_spec *plain = request_with(grant, "", 0);
    AUTO_HANDLE struct hushbox_spec *whole = request_with(grant, "", HUSHBOX_ALL_RULES | HUSHBOX_ALL_SECRETS);

    assert_true(resolve(plain) == 0 && resolve(whole) == 0 && resolve(narrower) == 0);
    assert_string_equal(hushbox_spec_get_at(plain, "git-push", 0), "agent/*");
    assert_string_equal(hushbox_spec_get_at(narrower, "git-push", 0), "agent/7");
    assert_null(hushbox_spec_get_at(narrower, "git-push", 1));
    assert_string_equal(hushbox_spec_get_at(plain, "deny", 0), "b.test");
    assert_string_equal(hushbox_spec_get_at(plain, "hide", 0), hushbox_spec_get_at(grant, "hide", 0));
    assert_string_equal(plain->spec.workspace, grant->spec.workspace);
    assert_null(hushbox_spec_get_at(plain, "allow", 0));
    assert_int_equal(plain->spec.secret_count, 0);
    assert_string_equal(hushbox_spec_get_at(whole, "allow", 0), "a.test");
    assert_int_equal(whole->spec.secret_count, 1);
}

static void a_taken_secret_has_the_grants_value_and_narrowing_rules(void **state)
{
    AUTO_HANDLE struct hushbox_spec *grant = grant_with("secret=KEY@api.test; allow=GET api.test/v1/*");
    AUTO_HANDLE struct hushbox_spec *request = request_with(grant, "", 0);

    assert_int_equal(unsetenv("KEY"), 0);
    assert_refused(hushbox_spec_take_secret(request, "OTHER", LAST_ERROR), -EPERM, "no secret of that name");
    assert_int_equal(hushbox_spec_take_secret(request, "KEY", NULL), 0);
    assert_int_equal(resolve(request), 0);
    assert_true(span_is(secret_expose(request->spec.secrets[0].value), SECRET_VALUE));
    assert_string_equal(hushbox_spec_get_at(request, "allow", 0), "GET api.test/v1/*");
}

static void a_requests_own_secret_is_given_and_never_read_from_the_host(void **state)
{
    AUTO_HANDLE struct hushbox_spec *grant = grant_with("secret=KEY@api.test");
    AUTO_HANDLE struct hushbox_spec *guessing = request_with(grant, "secret=OWN@api.test", 0);
    AUTO_HANDLE struct hushbox_spec *giving = request_with(grant, "secret=OWN@api.test", 0);
    AUTO_HANDLE struct hushbox_spec *replacing = request_with(grant, "secret=KEY@api.test", 0);

    assert_int_equal(setenv("OWN", "the-hosts-made-up-value", 1), 0);
    assert_refused(resolve(guessing), -EINVAL, "give it with the request");
    assert_int_equal(hushbox_spec_give(giving, "OWN", "the-tenants-made-up-value", NULL), 0);
    assert_int_equal(resolve(giving), 0);
    assert_true(span_is(secret_expose(giving->spec.secrets[0].value), "the-tenants-made-up-value"));
    assert_int_equal(hushbox_spec_give(replacing, "KEY", "the-tenants-made-up-value", NULL), 0);
    assert_refused(resolve(replacing), -EPERM, "give your value another name");
}

static void a_stored_request_follows_the_grant_of_its_next_start(void **state)
{
    static const struct {
        const char *grant, *refusal;
    } rows[] = {
        { "allow=*.shop.test; memory=1g" },
        { "allow=*.shop.test; memory=256m", "limit of 256m" },
        { "allow=other.test; memory=1g", "not within" },
    };
    AUTO_HANDLE struct hushbox_spec *first = grant_with("allow=*.shop.test; memory=1g; hide=private");
    AUTO_HANDLE struct hushbox_spec *request = request_with(first, "allow=api.shop.test; memory=512m", 0);

    assert_int_equal(resolve(request), 0);
    assert_non_null(hushbox_spec_get_at(request, "hide", 0));

    AUTO_ITEM struct item item = record_of(request);
    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_HANDLE struct hushbox_spec *grant = grant_with(rows[i].grant);
        AUTO_HANDLE struct hushbox_spec *again = request_with(grant, "", 0);

        assert_int_equal(stored_get(&item, again, NULL), 0);

        int r = sandbox_compile(&item, again, &last_error);
        if (rows[i].refusal)
            assert_refused(r, -EPERM, rows[i].refusal);
        else
            assert_true(r == 0 && !hushbox_spec_get_at(again, "hide", 0));
    }
}

static void a_grant_is_resolved_and_has_only_a_grants_options(void **state)
{
    AUTO_HANDLE struct hushbox_spec *open = spec_with("");
    AUTO_HANDLE struct hushbox_spec *named = grant_with("name=box");
    AUTO_HANDLE struct hushbox_spec *grant = grant_with("");
    AUTO_HANDLE struct hushbox_spec *nested = request_with(grant, "", 0);
    AUTO_HANDLE struct hushbox_spec *request = spec_with("");

    assert_int_equal(resolve(nested), 0);
    assert_refused(hushbox_spec_set_grant(request, open, 0, LAST_ERROR), -EINVAL, "must be resolved");
    assert_refused(hushbox_spec_set_grant(request, nested, 0, LAST_ERROR), -EINVAL, "no grant of its own");
    assert_refused(hushbox_spec_set_grant(request, named, 0, LAST_ERROR), -EINVAL, "--name does not apply");
    assert_int_equal(hushbox_spec_set_grant(request, grant, 0, NULL), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        caller_test(only_the_options_named_here_are_open_to_a_tenant),
        caller_test(every_limit_is_capped_for_a_sandbox_and_for_an_exec),
        caller_test(a_request_is_refused_only_beyond_its_grant),
        cmocka_unit_test(every_other_cap_has_a_request_within_it_and_one_beyond),
        caller_test(a_request_gets_the_restrictions_unasked_and_the_rest_by_flag),
        caller_test(a_taken_secret_has_the_grants_value_and_narrowing_rules),
        caller_test(a_requests_own_secret_is_given_and_never_read_from_the_host),
        caller_test(a_stored_request_follows_the_grant_of_its_next_start),
        caller_test(a_grant_is_resolved_and_has_only_a_grants_options),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
