#include "workspace/git/commit_guard.h"
#include "base/encoding.h"
#include "masks.h"
#include "proto/stand_in_list.h"
#include "repositories.h"
#include "workspace/git/hash.h"

#define SERVED "KEY=PLACEHOLDER-000001\n"

static struct commit_guard *open_guard(void)
{
    struct commit_guard *guard;

    assert_int_equal(commit_guard_open(&scratch_rules, &guard), 0);
    return guard;
}

static int note(struct commit_guard *guard, const char *name, const char *content, const char *placeholder)
{
    AUTO_BUF struct buf text = { 0 };
    struct value_swap swap = { (char *)placeholder };

    buf_add_string(&text, content);
    return commit_guard_note_stand_in(guard, in_scratch(name),
                                      &(struct stand_in){ text, { &swap, placeholder != NULL } });
}

static enum stand_in_match match(struct commit_guard *guard, const char *path, const char *content)
{
    AUTO_BUF struct buf list = { 0 };

    assert_int_equal(commit_guard_make_file(guard, COMMIT_GUARD_STAND_INS, &list), 0);
    return stand_in_list_match(buf_span(&list), span_of(path), span_of(content), true);
}

static void expect_excludes(struct commit_guard *guard, const char *expected)
{
    AUTO_BUF struct buf excludes = { 0 };

    assert_int_equal(commit_guard_make_file(guard, COMMIT_GUARD_EXCLUDES, &excludes), 0);
    assert_holds(&excludes, span_of(expected));
}

static void a_stand_in_is_known_by_its_content_and_its_path(void **state)
{
    static const struct {
        const char *path, *content;
        enum stand_in_match match;
    } rows[] = {
        { "sub/.env", SERVED, MATCHES_SERVED },       { "sub/.env", SERVED "MORE=1\n", MATCHES_ALTERED },
        { "sub/.env", "KEY=${KEY}\n", MATCHES_NONE }, { "moved/.env", SERVED "MORE=1\n", MATCHES_ALTERED },
        { "copy", SERVED, MATCHES_ALTERED },          { "notes", "the key is PLACEHOLDER-000001", MATCHES_NONE },
        { "hidden.py", "", MATCHES_SERVED },          { "hidden.py", "the guest's own", MATCHES_NONE },
        { "sub/hidden.py", "", MATCHES_NONE },        { "wide", "edited", MATCHES_ALTERED },
    };
    struct commit_guard *guard = open_guard();

    shell("mkdir -p r/.git r/sub");
    assert_int_equal(note(guard, "r/sub/.env", SERVED, "PLACEHOLDER-000001"), 0);
    assert_int_equal(note(guard, "r/hidden.py", "", NULL), 0);
    assert_int_equal(note(guard, "r/wide", "in another encoding", "PLACEHOLDER-000002"), 0);
    for (size_t i = 0; i < COUNT(rows); i++)
        check(match(guard, rows[i].path, rows[i].content) == rows[i].match, "row %zu", i);
    commit_guard_forget(guard, in_scratch("r/sub/.env"));
    assert_int_equal(match(guard, "sub/.env", SERVED), MATCHES_NONE);
    commit_guard_free(guard);
}

static void a_masked_file_is_known_as_it_is_served(void **state)
{
    struct value_mask *mask = mask_of((const char *[]){ "made-up-value-0001", "PLACEHOLDER-000001" }, 1);
    struct commit_guard *guard = open_guard();

    shell("echo KEY=made-up-value-0001 >small; cp small large; truncate -s 2M large");

    AUTO_CLOSE int small_fd = open(in_scratch("small"), O_RDONLY);
    AUTO_CLOSE int large_fd = open(in_scratch("large"), O_RDONLY);
    assert_int_equal(commit_guard_note_masked(guard, in_scratch("small"), small_fd, mask), 0);
    assert_int_equal(commit_guard_note_masked(guard, in_scratch("large"), large_fd, mask), 0);
    assert_int_equal(match(guard, "small", SERVED), MATCHES_SERVED);
    assert_int_equal(match(guard, "large", "anything"), MATCHES_ALTERED);
    shell("echo more >>small");
    assert_int_equal(commit_guard_note_masked(guard, in_scratch("small"), small_fd, mask), 0);
    assert_int_equal(match(guard, "small", SERVED "more\n"), MATCHES_SERVED);
    commit_guard_free(guard);
    value_mask_free(mask);
}

static void the_excludes_name_stand_ins_and_no_other_file(void **state)
{
    struct commit_guard *guard = open_guard();

    shell("mkdir -p one/.git two/.git; touch two/notes");
    assert_int_equal(commit_guard_set_excludes(guard, SPAN("*.swp")), 0);
    assert_true(!note(guard, "one/notes", "", NULL) && !note(guard, "one/d/[a] *", "", NULL) &&
                !note(guard, "one/d-x", "", NULL) && !note(guard, "one/x\nsrc", "", NULL));
    expect_excludes(guard, "*.swp\n/d-x\n/d/\\[a]\\ \\*\n/notes\n");
    assert_null(commit_guard_refuses(guard, in_scratch("two/.git/index.lock")));
    assert_int_equal(commit_guard_note_move(guard, in_scratch("one/d"), in_scratch("one/e")), 0);
    expect_excludes(guard, "*.swp\n/d-x\n/e/\\[a]\\ \\*\n");
    commit_guard_free(guard);
}

static const char *ask_to_store(struct commit_guard *guard, const char *content, size_t hash_len)
{
    struct git_hash hash = git_hash_object(GIT_BLOB, span_of(content), hash_len);
    char digits[2 * GIT_SHA256_BYTES + 1], name[128];

    hex_encode(digits, git_hash_span(&hash));
    snprintf(name, sizeof(name), ".git/objects/%.2s/%s", digits, digits + 2);
    return commit_guard_refuses(guard, in_scratch(name));
}

static void only_the_object_of_a_stand_in_with_placeholders_is_refused(void **state)
{
    struct commit_guard *guard = open_guard();

    assert_true(!note(guard, ".env", SERVED, "PLACEHOLDER-000001") && !note(guard, "hidden", "", NULL));
    assert_non_null(strstr(ask_to_store(guard, SERVED, GIT_SHA1_BYTES), "/.env"));
    assert_non_null(ask_to_store(guard, SERVED, GIT_SHA256_BYTES));
    assert_null(ask_to_store(guard, "", GIT_SHA1_BYTES));
    assert_null(ask_to_store(guard, "other", GIT_SHA1_BYTES));
    commit_guard_free(guard);
}

static void too_many_stand_ins_are_refused(void **state)
{
    struct commit_guard *guard = open_guard();
    char name[16];
    int count = 0, r;

    do
        snprintf(name, sizeof(name), "%06d", count);
    while ((r = note(guard, name, "", NULL)) == 0 && ++count < 100000);
    assert_int_equal(r, -ENOSPC);
    assert_int_equal(count, 20000);
    commit_guard_free(guard);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_stand_in_is_known_by_its_content_and_its_path),
        SCRATCH_TEST(a_masked_file_is_known_as_it_is_served),
        SCRATCH_TEST(the_excludes_name_stand_ins_and_no_other_file),
        SCRATCH_TEST(only_the_object_of_a_stand_in_with_placeholders_is_refused),
        SCRATCH_TEST(too_many_stand_ins_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
