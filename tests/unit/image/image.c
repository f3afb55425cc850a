/* The decisions of a pull, which send nothing. */
#include "image/registry/challenge.h"
#include "image/registry/origin.h"
#include "unit.h"

static void a_registry_leads_to_no_protected_address(void **state)
{
    static const char remote[] = "https://registry.test/", local[] = "http://localhost:5000/";
    static const struct {
        const char *registry, *target, *address;
        bool allowed;
    } rows[] = {
        { remote, "https://cdn.test/", NULL, true },
        { remote, "https://cdn.test/", "203.0.113.7", true },
        { remote, "https://cdn.test/", "10.1.2.3", true },
        { remote, "https://cdn.test/", "169.254.169.254", false },
        { remote, "https://cdn.test/", "64:ff9b::a9fe:a9fe", false },
        { remote, "https://cdn.test/", "fd00:ec2::254", false },
        { remote, "https://cdn.test/", "10.43.0.1", false },
        { remote, "https://cdn.test/", "127.0.0.1", false },
        { remote, "https://169.254.169.254/", NULL, false },
        { remote, "https://2852039166/", NULL, false },
        { remote, "https://[fe80::1]/", NULL, false },
        { remote, "https://[::1]/", NULL, false },
        { remote, "https://0.0.0.0/", NULL, false },
        { remote, "https://LOCALHOST./", NULL, false },
        { remote, "https://registry.test@169.254.169.254/", NULL, false },
        { remote, "https://Registry.test:443/v2/", "127.0.0.1", true },
        { remote, "https://registry.test:444/", "127.0.0.1", false },
        { remote, "http://registry.test/", NULL, false },
        { remote, "ftp://cdn.test/", NULL, false },
        { remote, "cdn.test/path", NULL, false },
        { local, "http://127.0.0.2:5001/", NULL, true },
        { local, "http://[::1]:5001/", NULL, true },
        { local, "https://cdn.test/", "203.0.113.7", true },
        { local, "http://cdn.test/", NULL, false },
        { local, "http://localhost:5000/", "203.0.113.7", false },
        { local, "https://169.254.169.254/", NULL, false },
    };
    struct ranges ranges = { 0 };

    assert_int_equal(ranges_init(&ranges, true), 0);
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct origin registry, target;
        struct address address;

        assert_true(origin_parse(rows[i].registry, &registry));
        assert_true(!rows[i].address || address_parse(span_of(rows[i].address), &address));

        bool allowed = origin_parse(rows[i].target, &target) &&
                       origin_check(&target, rows[i].address ? &address : NULL, &registry, &ranges, NULL) == 0;
        check(allowed == rows[i].allowed, "row %zu, %s", i, rows[i].target);
    }
    ranges_free(&ranges);
}

static void the_best_challenge_is_taken(void **state)
{
    static const struct {
        const char *header;
        enum scheme scheme;
        const char *realm, *scope;
    } rows[] = {
        { "Bearer realm=\"r\",service=\"s\",scope=\"repository:a:pull,push\"", SCHEME_BEARER, "r",
          "repository:a:pull,push" },
        { "bearer REALM = https://a/b?c=d , scope=x", SCHEME_BEARER, "https://a/b?c=d", "x" },
        { "Basic realm=\"Bearer realm=\\\"x\\\"\"", SCHEME_BASIC, "Bearer realm=\"x\"", "" },
        { "Negotiate YQ==, Bearer realm=\"r\", Basic realm=\"b\", scope=\"s\"", SCHEME_BEARER, "r", "" },
        { "Basic realm=\"b\", Bearer scope=\"s\"", SCHEME_BEARER, "", "s" },
        { "Bearer realm=\"open", SCHEME_BEARER, "", "" },
        { "Digest realm=\"r\"", SCHEME_NONE, "", "" },
        { "", SCHEME_NONE, "", "" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_CHALLENGE struct challenge challenge = { 0 };

        challenge_read(span_of(rows[i].header), &challenge);
        check(challenge.scheme == rows[i].scheme, "%s", rows[i].header);
        assert_holds(&challenge.realm, span_of(rows[i].realm));
        assert_holds(&challenge.scope, span_of(rows[i].scope));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_registry_leads_to_no_protected_address),
        cmocka_unit_test(the_best_challenge_is_taken),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
