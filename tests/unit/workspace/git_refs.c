#include "unit.h"
#include "workspace/git/refs.h"

#define NAME_COUNT 50

static void names_are_judged_as_git_does(void **state)
{
    static const struct {
        const char *name;
        bool is_valid;
    } rows[] = {
        { "HEAD", true }, { "heads/a.b/c-d", true }, { "heads/café", true }, { "", false },     { "/a", false },
        { "a/", false },  { "a//b", false },         { "a/../b", false },    { "a/.b", false }, { "a.lock/b", false },
        { "a.", false },  { "a b", false },          { "a@{1}", false },     { "a\\b", false }, { "a\n", false },
    };

    for (size_t i = 0; i < COUNT(rows); i++)
        assert_int_equal(git_ref_name_is_valid(span_of(rows[i].name)), rows[i].is_valid);
}

static void a_loose_ref_hides_a_packed_one_in_any_order(void **state)
{
    for (unsigned seed = 1; seed <= 100; seed++) {
        AUTO(git_refs_free) struct git_refs refs = { 0 };
        unsigned random = seed, expected[NAME_COUNT] = { 0 };
        bool is_loose[NAME_COUNT] = { 0 }, is_packed[NAME_COUNT] = { 0 };
        char name[32], hash[GIT_HASH_MAX_DIGITS + 1], line[160];

        for (unsigned value = 1; value < 2 * NAME_COUNT; value++) {
            int at = rand_r(&random) % NAME_COUNT, digits = seed % 2 ? 40 : GIT_HASH_MAX_DIGITS;
            bool *is_there = rand_r(&random) % 2 ? &is_loose[at] : &is_packed[at];

            if (*is_there)
                continue;
            *is_there = true;
            expected[at] = is_there == &is_loose[at] || !is_loose[at] ? value : expected[at];
            snprintf(name, sizeof(name), "refs/heads/%02d", at);
            snprintf(hash, sizeof(hash), "%0*x", digits, value);
            snprintf(line, sizeof(line), "# note\n\n%s %s%s\n^peeled\n", hash, name, value % 2 ? "\r" : "");
            assert_int_equal(is_there == &is_loose[at] ? git_refs_add_loose(&refs, span_of(name), span_of(hash), false)
                                                       : git_refs_add_packed(&refs, span_of(line), false),
                             0);
        }
        git_refs_settle(&refs);
        for (int at = 0; at < NAME_COUNT; at++) {
            snprintf(name, sizeof(name), "refs/heads/%02d", at);

            const struct git_ref *ref = git_refs_seek(&refs, name);
            assert_int_equal(ref && strcmp(ref->name, name) == 0 ? strtoul(ref->hash, NULL, 16) : 0, expected[at]);
        }
    }
}
int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_are_judged_as_git_does),
        cmocka_unit_test(a_loose_ref_hides_a_packed_one_in_any_order),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
