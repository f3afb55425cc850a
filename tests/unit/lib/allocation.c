/* Fails the Nth allocation, for every N. The library must then fail, or give just what it gives with enough memory. */
#include "lib/fixture.h"
#include "scarce.h"

#define OPTIONS \
    "secret=KEY@api.test; allow=GET api.test/v1/*; allow=*.shop.test; deny=admin.shop.test; memory=1g; env=A=1; " \
    "env-file=../env; volume=cache:/mnt; hide=private; label=team=a"

static struct hushbox_spec *grant;

/* Makes a spec, under the grant if there is one, and gives the fields of its record. */
static int make_record(const char *options, struct strv *fields)
{
    AUTO_HANDLE struct hushbox_spec *spec = NULL;
    int r;

    if ((r = hushbox_spec_new(&spec, LAST_ERROR)) < 0 ||
        (grant && (r = hushbox_spec_set_grant(spec, grant, HUSHBOX_ALL_SECRETS, LAST_ERROR)) < 0) ||
        (r = try_options(spec, options)) < 0 || (r = hushbox_spec_load(spec, "cpus: 2", LAST_ERROR)) < 0 ||
        (r = resolve(spec)) < 0 || (r = stored_put(spec, 0, fields, &last_error)) < 0)
        return r;
    strv_printf(fields, "rules=%zu", spec->spec.policy.rule_count);
    strv_printf(fields, "stand-ins=%zu", spec->spec.stand_in_count);
    return strv_add_all(fields, &spec->spec.variables);
}

static void check_every_shortage(const char *options, int expected_result)
{
    AUTO_STRV struct strv expected = { 0 };
    size_t failure_count = 0;

    allocations = (typeof(allocations)){ .is_armed = true };
    assert_int_equal(make_record(options, &expected), expected_result);
    allocations.is_armed = false;

    size_t total = allocations.count;
    for (size_t n = 0; n < 2 * total; n++) {
        AUTO_STRV struct strv fields = { 0 };

        allocations = (typeof(allocations)){ .is_armed = true, .is_lasting = n % 2, .failing = n / 2 + 1 };

        int r = make_record(options, &fields);
        allocations.is_armed = false;
        failure_count += r == -ENOMEM;
        check(r < 0 || (expected_result == 0 && fields.count == expected.count), "allocation %zu", n / 2 + 1);
        /* A placeholder is random. */
        for (size_t i = 0; i < fields.count && r == 0; i++)
            check(strv_has(&expected, fields.items[i]) || strstr(fields.items[i], "KEY="), "allocation %zu: %s",
                  n / 2 + 1, fields.items[i]);
    }
    assert_true(failure_count > total);
}

static void a_spec_is_whole_or_refused(void **state)
{
    write_file("../env", "KEY=" SECRET_VALUE "\nMODE=test\n");
    check_every_shortage(OPTIONS, 0);
}

static void a_request_loses_none_of_its_grants_restrictions(void **state)
{
    write_file("../env", "KEY=" SECRET_VALUE "\nMODE=test\n");
    grant = resolved_with(OPTIONS);
    check_every_shortage("allow=api.shop.test; env=B=2", 0);
    check_every_shortage("allow=other.test", -EPERM);
    check_every_shortage("secret-in=KEY=header:X-Echo", -EPERM);
    check_every_shortage("memory=2g", -EPERM);
    hushbox_spec_free(TAKE(grant));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        caller_test(a_spec_is_whole_or_refused),
        caller_test(a_request_loses_none_of_its_grants_restrictions),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
