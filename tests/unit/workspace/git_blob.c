#include "repositories.h"
#include "workspace/git/blob.h"
#include "workspace/git/object_format.h"

#define FILE_COUNT 12

static struct git_indexes *indexes;

/* Returns 1 and the blob, 0 for an untracked file, or why the blob cannot be read. */
static int read_tracked(const char *name, struct buf *out)
{
    struct git_blob blob;
    int r = git_blob_find(indexes, &scratch_rules, in_scratch(name), &blob);

    buf_clear(out);
    if (r <= 0 || (r = git_blob_read(&blob, 4 * MIB, out)) < 0)
        return r;
    assert_true(git_blob_is(&blob, buf_span(out)));
    return 1;
}

static void expect_blob(const char *name, const char *expected)
{
    AUTO_BUF struct buf content = { 0 };
    int r = read_tracked(name, &content);

    check(r == (expected != NULL), "%s gave %d", name, r);
    assert_holds(&content, span_of(expected));
}

static void expect_failure(const char *name, int expected)
{
    AUTO_BUF struct buf content = { 0 };

    assert_int_equal(read_tracked(name, &content), expected);
    assert_int_equal(buf_len(&content), 0);
}

/* The files are so alike that git packs them as deltas. */
static void write_files(unsigned *seed, unsigned one_in)
{
    for (int i = 0; i < FILE_COUNT; i++) {
        AUTO_BUF struct buf text = { 0 };
        char name[32];

        for (int line = 0; line < (i ? 200 : 9000); line++)
            buf_printf(&text, "line %d of %d\n", line, rand_r(seed) % 40 ? 0 : rand_r(seed));
        snprintf(name, sizeof(name), "r/d%d/f%d", i % 3, i);
        if ((unsigned)rand_r(seed) % one_in == 0)
            assert_int_equal(file_replace_unflushed(AT_FDCWD, in_scratch(name), buf_span(&text), 0644), 0);
    }
}

static void each_blob_is_what_git_shows(void **state)
{
    static const struct {
        const char *hash, *before, *after;
    } rows[] = {
        { "sha1", "true", "true" },
        { "sha256", "git update-index --index-version 4", "git repack -qad" },
        { "sha1", "git repack -qad", "git -c repack.useDeltaBaseOffset=false repack -qadf" },
        { "sha1", "git update-index --split-index", "git repack -qd" },
        { "sha256", "git update-index --index-version 4 --split-index", "git gc -q --aggressive" },
        { "sha1", "true", "git commit -qm last; git sparse-checkout set --cone --sparse-index d1; git gc -q" },
    };

    for (unsigned row = 0, seed = 1; row < COUNT(rows); row++) {
        shell("rm -rf r shown; git init -q --object-format=%s r; mkdir r/d0 r/d1 r/d2 shown; cd r;"
              "git config splitIndex.maxPercentChange 100",
              rows[row].hash);
        for (unsigned round = 0; round < 3; round++) {
            write_files(&seed, round + 1);
            shell("cd r; git add .; git commit -qm round --allow-empty");
        }
        shell("cd r; %s", rows[row].before);
        write_files(&seed, 2);
        shell("cd r; echo new >d1/f%d; git add .; git rm -qf d%d/f%d; %s;"
              "git checkout-index -a --ignore-skip-worktree-bits --prefix=../shown/",
              FILE_COUNT + 1, row % 3, row, rows[row].after);
        for (int i = 0; i < FILE_COUNT + 3; i++) {
            AUTO_BUF struct buf shown = { 0 };
            char name[32];

            snprintf(name, sizeof(name), "shown/d%d/f%d", i % 3, i);

            bool is_shown = file_read(AT_FDCWD, in_scratch(name), &shown, MIB) == 0;
            assert_int_equal(is_shown, i != (int)row && (i < FILE_COUNT || i == FILE_COUNT + 1));
            snprintf(name, sizeof(name), "r/d%d/f%d", i % 3, i);
            expect_blob(name, is_shown ? buf_string(&shown) : NULL);
        }
    }
}

static void only_a_staged_regular_file_is_tracked(void **state)
{
    shell("git init -q; echo one >a; echo intended >b; ln -s a c; echo d >d; git add a c; git add -N b");
    expect_blob("a", "one\n");
    expect_blob("b", NULL);
    expect_blob("c", NULL);
    expect_blob("d", NULL);
    shell("echo two >a; git add a; git commit -qm a a; git worktree add -q linked; git init -q nested");
    expect_blob("a", "two\n");
    expect_blob("linked/a", "two\n");
    expect_blob("nested/a", NULL);
}

static void an_index_too_large_to_keep_is_still_read(void **state)
{
    shell("git init -q; hash=$(echo many | git hash-object -w --stdin);"
          "seq -f \"100644 $hash\tf%%06g\" 260000 | git update-index --index-info");
    expect_blob("f000001", "many\n");
    expect_blob("f260000", "many\n");
    expect_blob("f260001", NULL);
}

static void a_checkout_with_crlf_is_the_blob(void **state)
{
    struct git_blob blob = { git_hash_object(GIT_BLOB, SPAN("A=1\nB=2"), GIT_SHA1_BYTES) };

    assert_true(git_blob_is(&blob, SPAN("A=1\r\nB=2")));
    assert_false(git_blob_is(&blob, SPAN("A=1\r\nB=3")));
}

static void nothing_is_read_from_outside_the_share(void **state)
{
    static const struct {
        const char *change;
        int result;
    } rows[] = {
        { "true", 1 },
        { "rm -r .git; ln -s ../out/.git .git", 0 },
        { "rm -r .git; echo gitdir: ../out/.git >.git", 0 },
        { "echo ../../out/.git >.git/commondir", 0 },
        { "ln -sf ../../out/.git/index .git/index", 0 },
        { "rm .git/index; mkfifo .git/index", 0 },
        { "rm -r .git/objects; ln -s ../../out/.git/objects .git/objects", -ENOTDIR },
        { "rm -r .git/objects/?? ; ln -s $PWD/../out/.git/objects/?? .git/objects", -ENOENT },
        { "rm -r .git/objects/??; echo $PWD/../out/.git/objects >.git/objects/info/alternates", -ENOENT },
        { "o=$(echo .git/objects/[0-9a-f]?/*); rm -f $o; mkfifo $o", -ENOENT },
        { "o=$(echo .git/objects/[0-9a-f]?/*); h=$(echo x | git hash-object -w --stdin); mv -f .git/objects/58/${h#58} "
          "$o",
          -EBADMSG },
        { "head -c 5000000 /dev/zero >a; git add a", -EFBIG },
    };
    char inner[PATH_MAX];
    struct git_blob blob;

    shell("git init -q out; echo private >out/a; git -C out add a");
    span_copy(span_of(in_scratch("in")), inner, sizeof(inner));
    scratch_share.path = inner;
    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_BUF struct buf content = { 0 };

        shell("rm -rf in; cp -r out in; cd in; %s", rows[i].change);

        int r = read_tracked("in/a", &content);
        check(r == rows[i].result && (r == 1) == (buf_len(&content) > 0), "%s gave %d", rows[i].change, r);
    }
    assert_int_equal(strv_add(&scratch_rules.hidden, span_of(in_scratch("in/.git"))), 0);
    assert_int_equal(git_blob_find(indexes, &scratch_rules, in_scratch("in/a"), &blob), 0);
    strv_free(&scratch_rules.hidden);
    scratch_share.path = scratch;
}

static void a_damaged_repository_gives_the_blob_or_nothing(void **state)
{
    static const char *const files[] = { "r/.git/objects/pack/p.pack", "r/.git/objects/pack/p.idx" };
    AUTO_BUF struct buf expected = { 0 };
    AUTO_BUF struct buf content = { 0 };
    unsigned seed = 1, failures = 0;

    shell("git init -q r; cd r; seq 900 >long; seq 800 >a; git add .; git commit -qm a; git repack -qad;"
          "cd .git/objects/pack; mv *.pack p.pack; mv *.idx p.idx; chmod u+w *");
    assert_int_equal(read_tracked("r/a", &expected), 1);
    for (size_t i = 0; i < 4000; i++) {
        AUTO_CLOSE int fd = open(in_scratch(files[i % COUNT(files)]), O_RDWR);
        off_t at = rand_r(&seed) % lseek(fd, 0, SEEK_END);
        char right, wrong = (char)rand_r(&seed);

        assert_true(pread(fd, &right, 1, at) == 1 && pwrite(fd, &wrong, 1, at) == 1);
        if (read_tracked("r/a", &content) == 1)
            assert_holds(&content, buf_span(&expected));
        else
            failures++;
        assert_int_equal(pwrite(fd, &right, 1, at), 1);
    }
    assert_true(failures > 1000);
    shell(": >r/.git/objects/pack/p.pack");
    expect_failure("r/a", -EBADMSG);
}

static void deltas_stay_in_bounds(void **state)
{
    static const struct {
        struct span delta;
        int result;
        const char *made;
    } rows[] = {
        { BYTES("\4\4\x91\1\2\2xy"), 0, "bcxy" }, { BYTES("\4\0"), 0, "" },
        { BYTES("\5\1\1x"), -EBADMSG },           { BYTES("\4\2\x91\3\2"), -EBADMSG },
        { BYTES("\4\1\2xy"), -EBADMSG },          { BYTES("\4\3\2xy"), -EBADMSG },
        { BYTES("\4\2\3xy"), -EBADMSG },          { BYTES("\4\0\0"), -EBADMSG },
        { BYTES("\4\xff\xff\x7f"), -EFBIG },      { BYTES("\4\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\1"), -EBADMSG },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_BUF struct buf made = { 0 };

        check(git_delta_apply(SPAN("abcd"), rows[i].delta, KIB, &made) == rows[i].result, "row %zu", i);
        if (rows[i].made)
            assert_holds(&made, span_of(rows[i].made));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(each_blob_is_what_git_shows),
        SCRATCH_TEST(only_a_staged_regular_file_is_tracked),
        SCRATCH_TEST(an_index_too_large_to_keep_is_still_read),
        SCRATCH_TEST(nothing_is_read_from_outside_the_share),
        SCRATCH_TEST(a_damaged_repository_gives_the_blob_or_nothing),
        cmocka_unit_test(a_checkout_with_crlf_is_the_blob),
        cmocka_unit_test(deltas_stay_in_bounds),
    };
    int failures = git_indexes_open(&indexes) < 0 ? 1 : cmocka_run_group_tests(tests, NULL, NULL);

    git_indexes_free(indexes);
    return failures;
}
