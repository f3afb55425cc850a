#include "workspace/git/vet.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/tree.h"
#include "unit.h"

#define ORIGIN "[remote \"origin\"]\n\turl = https://a.test/r\n\tfetch = +refs/heads/*:refs/remotes/origin/*\n"
#define BRANCH(name, remote, merge) "[branch \"" name "\"]\n\tremote = " remote "\n\tmerge = refs/heads/" merge "\n"
#define USERS "[core]\n\tbare = false ; mine\n" ORIGIN BRANCH("main", "origin", "main")
#define SPARE "[remote \"spare\"]\n\turl = git@b.test:r\n"
#define MARKED "[remote \"spare\"]\n\t# hushbox: a guest added this remote\n\turl = git@b.test:r\n"
#define GONE "# hushbox: a guest removed a branch and its upstream (old origin refs/heads/old)\n"

static char top[PATH_MAX] = "/tmp/hushbox-vet-XXXXXX";
static struct path_rules rules;

static const char *at(const char *name)
{
    static char path[PATH_MAX];

    assert_true(path_join(path, top, span_of(name)));
    return path;
}

static int set_up(void **state)
{
    static const char *const folders[] = { ".git/refs/heads",     ".git/remotes", ".git/modules/lib/objects",
                                           ".git/worktrees/side", "lib",          "side",
                                           "plain/modules/x" };
    static const char *const files[] = { ".git/refs/heads/main", ".git/remotes/legacy", ".git/modules/lib/HEAD" };

    assert_true(mkdtemp(top) && chdir(top) == 0 && getcwd(top, sizeof(top)));
    for (size_t i = 0; i < COUNT(folders); i++)
        assert_int_equal(path_make_folders(at(folders[i]), 0700), 0);
    for (size_t i = 0; i < COUNT(files); i++)
        assert_int_equal(file_replace_unflushed(AT_FDCWD, files[i], SPAN(""), 0600), 0);
    assert_int_equal(file_replace_unflushed(AT_FDCWD, ".git/packed-refs", SPAN("1234 refs/heads/packed\n"), 0600), 0);
    assert_int_equal(symlink(".git", "link"), 0);
    return path_rules_add_share(&rules, &(struct path_share){ top, .is_writable = true });
}

static int tear_down(void **state)
{
    path_rules_free(&rules);
    return tree_remove(AT_FDCWD, top);
}

/* `host` is NULL if there is none. */
static int admit(const char *name, const char *host, const char *before, const char *after, struct buf *out)
{
    struct vet_change change = { at(name), span_of(host), span_of(before), span_of(after), host, !host, !after };

    return vet_admit(&rules, &change, out);
}

static void test_harmless_changes_come_through_in_the_hosts_own_text(void **state)
{
    static const struct {
        const char *host, *before, *after, *expected;
    } rows[] = {
        { USERS, USERS, USERS BRANCH("a/b", "origin", "c"), USERS BRANCH("a/b", "origin", "c") },
        { USERS, USERS, USERS "[REMOTE \"spare\"] URL=\"git@b.test:r\" # note\n[core]\npager=x\n", USERS MARKED },
        { MARKED ORIGIN, MARKED ORIGIN, MARKED "fetch=+refs/heads/*:refs/remotes/spare/*\n" ORIGIN,
          MARKED "\tfetch = +refs/heads/*:refs/remotes/spare/*\n" ORIGIN },
        /* The guest read a stand-in, and has a held change besides. */
        { "[remote \"o\"]\r\nurl=https://me:word@a.test", "[remote \"o\"]\nurl=https://a.test\n[a]\nb=1\n",
          "[remote \"o\"]\nurl=https://a.test\n[a]\nb=1\n[branch \"x\"]\nremote=o\n",
          "[remote \"o\"]\r\nurl=https://me:word@a.test\r\n[branch \"x\"]\r\n\tremote = o\r\n" },
        { BRANCH("old", "origin", "old") USERS, NULL, USERS, GONE USERS },
        { USERS BRANCH("old", "origin", "old") "\tdescription = a \\\"b\\\"\n", NULL,
          USERS BRANCH("new", "origin", "old") "\tdescription = a \\\"b\\\"\n",
          GONE USERS
          "[branch \"new\"]\n\tremote = origin\n\tdescription = \"a \\\"b\\\"\"\n\tmerge = refs/heads/old\n" },
        { GONE USERS, NULL, USERS BRANCH("old", "origin", "old"), USERS BRANCH("old", "origin", "old") },
        { "", "", "[submodule \"a/b\"]\nactive=true\nurl=./up.git\nupdate=!x\n",
          "[submodule \"a/b\"]\n\turl = ./up.git\n\tactive = true\n" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_BUF struct buf out = { 0 };

        assert_int_equal(
            admit(".git/config", rows[i].host, rows[i].before ? rows[i].before : rows[i].host, rows[i].after, &out), 1);
        assert_holds(&out, span_of(rows[i].expected));
    }
}

static void test_all_else_is_held(void **state)
{
    static const char *const rows[][2] = {
        { USERS, USERS "[core]\nfsmonitor=x\nbare=true\nworktree=../lib\n[include]\npath=x\n[alias]\na=!x\n" },
        { USERS,
          USERS "[remote \"origin\"]\nurl=https://b.test\npushurl=https://b.test\nfetch=refs/a:refs/remotes/origin/a" },
        { USERS, USERS "[remote.Origin]\nurl=https://b.test\n[remote \"ORIGIN\"]\nurl=https://b.test\n" },
        { USERS, USERS "[remote \"origin/x\"]\nurl=https://b.test\n[remote \"legacy\"]\nurl=https://b.test\n" },
        { USERS, USERS "[remote \"a\"]\nurl=https://b.test\nurl=https://c.test\n[remote \"b\"]\nurl\n" },
        { USERS, USERS SPARE "[broken\n" },
        { USERS, USERS SPARE "a b\n" },
        { USERS, USERS SPARE "a=\\x\n" },
        { USERS, "" },
        { USERS, "[core]\nbare=false\n" ORIGIN BRANCH("main", ".", "other") },
        { USERS, USERS "[branch \"x\"]\nremote=https://b.test\npushremote=origin\n[branch \"y\"]\nremote=unknown\n" },
        { USERS, USERS "[submodule \"../a\"]\nurl=https://b.test\n[submodule \"b\"]\nurl=/etc\n" },
        { BRANCH("packed", ".", "main"), "" },
        { "[branch \"gone\"]\npushremote=a\n", "" },
        { "[include]\npath=x\n", "[include]\npath=x\n" SPARE },
        { "[remote]\npushdefault=spare\n", "[remote]\npushdefault=spare\n" SPARE },
        { SPARE, SPARE ORIGIN },
        { "[a]\nb=c\\\n", "[a]\nb=c\n" SPARE },
        /* What earlier steps and runs left. */
        { MARKED, SPARE BRANCH("x", "spare", "x") },
        { MARKED, "" },
        { MARKED, "[remote \"spare\"]\nurl=https://c.test\n" },
        { MARKED, SPARE "fetch=+refs/heads/*:refs/heads/*\n" },
        { MARKED, SPARE "fetch=+refs/heads/*:refs/remotes/spare2/*\n" },
        { MARKED, SPARE "fetch=+refs/heads/a:refs/remotes/spare/../a\n" },
        { GONE USERS SPARE, USERS SPARE BRANCH("old", "spare", "old") },
        { GONE USERS "[branch \"old\"]\nremote=origin\n", USERS BRANCH("old", "origin", "other") },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_BUF struct buf out = { 0 };

        check(admit(".git/config", rows[i][0], rows[i][0], rows[i][1], &out) == 1 &&
                  span_is(buf_span(&out), rows[i][0]),
              "row %zu gave\n%s", i, buf_string(&out));
        check(!vet_is_same("/config", buf_span(&out), span_of(rows[i][1])), "row %zu", i);
    }
}

static void test_urls(void **state)
{
    /* In how many of a new repository and one of the user's each is admitted. */
    static const struct {
        const char *url;
        int count;
    } rows[] = {
        { "https://a.test:8443/me/hushbox.git", 2 },
        { "ssh://git@[::1]:22/~/r", 2 },
        { "git@a.test:me/r.git", 2 },
        { "http://a.test/r", 1 },
        { "/any where/r.git", 1 },
        { "file:///r", 1 },
        { "ext::sh -c x", 0 },
        { "fd::3", 0 },
        { "helper://a.test/r", 0 },
        { "HTTPS://a.test/r", 0 },
        { "--upload-pack=x", 0 },
        { "ssh://-oProxyCommand=x/r", 0 },
        { "ssh://-x@a.test/r", 0 },
        { "ssh://%2dx/r", 0 },
        { "a.test:-x", 0 },
        { "https://me:word@a.test/r", 0 },
        { "https://word@a.test/r", 0 },
        { "https://a.test/r?token=x", 0 },
        { "https://a.test/hushboxAAAAbbbbCCCCdddd", 0 },
        { "https://a.test/r\\n[core]", 0 },
        { "", 0 },
    };

    for (size_t i = 0; i < 2 * COUNT(rows); i++) {
        AUTO_BUF struct buf after = { 0 };
        AUTO_BUF struct buf out = { 0 };

        buf_printf(&after, "[remote \"a\"]\nurl = \"%s\"\n", rows[i / 2].url);
        assert_true(admit(".git/config", i % 2 ? "" : NULL, "", buf_string(&after), &out) >= 0);
        check(vet_is_same("/config", buf_span(&out), buf_span(&after)) == (rows[i / 2].count > (int)(i % 2)), "%s",
              rows[i / 2].url);
    }
}

static void test_new_files_and_their_removal(void **state)
{
    static const struct {
        const char *name, *text;
        bool is_admitted;
    } rows[] = {
        { "new/.git/config", "[core]\nbare=true\n[remote \"o\"]\nfetch=+refs/*:refs/*\nmirror=true\n", true },
        { "new/.git/config", "[remote \"o\"]\nfetch=+refs/*:refs/*\nuploadpack=x\n[core]\nhookspath=x\n", false },
        { "new/.git/config", "[core]\nworktree=../../lib\n[extensions]\nrefstorage=files:///x\n", false },
        { ".git/config.worktree", "[core]\nsparseCheckout=true\n", true },
        { ".git/config.worktree", ORIGIN, false },
        { ".git/modules/lib/config", "[core]\nworktree=../../../lib\n", true },
        { ".git/modules/lib/config", "[core]\nworktree=../../..\n", false },
        { ".git/modules/lib/config", "[core]\nworktree=../../hooks\n", false },
        { ".git/modules/lib/config", "[core]\nworktree=../../../../x\n", false },
        { "lib/.git", "gitdir: ../.git/modules/lib\n", true },
        { "lib/in/.git", "gitdir: ../../.git/modules/lib/modules/in\n", true },
        { "side/.git", "gitdir: ../.git/worktrees/side\n", true },
        { "lib/.git", "gitdir: ../.git/modules/lib/objects/x\n", false },
        { "lib/.git", "gitdir: ../link/modules/lib\n", false },
        { "lib/.git", "gitdir: ../side/../.git/modules/lib\n", false },
        { "lib/.git", "gitdir: ../plain/modules/x\n", false },
        { "lib/.git", "gitdir: ../../.git/modules/lib\n", false },
        { "lib/.git", "gitdir: ../.git/modules/lib\n/../../../plain\n", false },
        { "lib/.git", "gitdir: ../.git\n", false },
        { ".git/worktrees/side/commondir", "../..\n", true },
        { ".git/worktrees/side/commondir", "../../modules/lib\n", false },
        { ".git/commondir", "other\n", false },
        { ".git/worktrees/side/gitdir", "../../../side/.git\n", true },
        { ".git/worktrees/side/gitdir", "/elsewhere/.git\n", false },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_BUF struct buf out = { 0 };
        bool is_pointer = rows[i].text[0] != '[';

        check(admit(rows[i].name, NULL, "", rows[i].text, &out) == rows[i].is_admitted, "row %zu", i);
        check(vet_is_same(rows[i].name, buf_span(&out), span_of(rows[i].text)) == rows[i].is_admitted, "row %zu", i);
        buf_clear(&out);
        check(admit(rows[i].name, rows[i].text, rows[i].text, NULL, &out) == !(is_pointer && rows[i].is_admitted),
              "row %zu", i);
    }
}

static void test_a_work_tree_of_the_users_keeps_its_repository(void **state)
{
    static const char was[] = "gitdir: ../.git/modules/lib\n";
    AUTO_BUF struct buf out = { 0 };

    assert_int_equal(admit("lib/.git", was, was, "gitdir: ../.git/modules/other\n", &out), 1);
    assert_holds(&out, span_of(was));
    buf_clear(&out);
    assert_int_equal(admit(".git/worktrees/side/commondir", NULL, "", "../../../.git", &out), 0);
    assert_int_equal(admit(".git/worktrees/side/commondir", "../../../.git", "../../../.git", NULL, &out), 0);
    assert_true(vet_is_lock("/a/.git/config.lock") && !vet_is_lock("/a/.git/index.lock") && !vet_is_lock("/a/config"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_harmless_changes_come_through_in_the_hosts_own_text),
        cmocka_unit_test(test_all_else_is_held),
        cmocka_unit_test(test_urls),
        cmocka_unit_test(test_new_files_and_their_removal),
        cmocka_unit_test(test_a_work_tree_of_the_users_keeps_its_repository),
    };

    return cmocka_run_group_tests(tests, set_up, tear_down);
}
