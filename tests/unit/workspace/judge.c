/* The judge, on real trees and repositories that real git has made. The share is "work", and the home folder "home". */
#include "base/landlock.h"
#include "repositories.h"
#include "workspace/paths/survey.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#define SECRET "sk_live_8fJ2kQ9xLm4Tz7Vb1Nc6Wd3R"
#define KEY_TEXT "printf -- '-----BEGIN PRIVATE KEY-----\\n" SECRET "\\n-----END PRIVATE KEY-----\\n'"
#define REPOSITORY "git init -q; git commit -q --allow-empty -m first; "
/* Longer than a tick of the clock by which files are born, and than the time between two rechecks. */
#define TICK_US 20000
#define RECHECK_US 150000

static struct path_rules rules;
static struct strv readable;
static struct judge *judge;

#define in_work(...) shell("cd work; " __VA_ARGS__)

static const char *at(struct span name)
{
    static char paths[2][PATH_MAX];
    static size_t turn;
    char *path = paths[turn++ % 2], joined[PATH_MAX];

    assert_true(path_join(joined, scratch, SPAN("work")) && path_join(joined, joined, name));
    if (span_starts(name, "../"))
        assert_true(path_join(joined, scratch, span_skip(name, 3)));
    return strcpy(path, joined); /* NOLINT(clang-analyzer-security.insecureAPI.strcpy) */
}

#define AT(name) at(span_of(name))

static void start_run(void)
{
    judge_free(TAKE(judge));
    strv_free(&readable);
    assert_int_equal(judge_open(&rules, &readable, &judge, NULL), 0);
}

static int set_up(void **state)
{
    if (enter_scratch(state) < 0)
        return -1;
    shell("mkdir work home");
    return strv_printf(&rules.caller, "HOME=%s/home", scratch) ||
           path_rules_add_share(&rules, &(struct path_share){ (char *)AT(""), .is_writable = true });
}

static int tear_down(void **state)
{
    judge_free(TAKE(judge));
    strv_free(&readable);
    path_rules_free(&rules);
    return leave_scratch(state);
}

/* What is missing is judged as a file, or as a folder with a last slash, or as a link with a last "@". */
static struct path_verdict verdict_on(struct span name)
{
    mode_t mode = span_ends(name, "/") ? S_IFDIR : span_ends(name, "@") ? S_IFLNK : S_IFREG;
    const char *path = at(span_without_suffix(name, "@"));
    struct path_verdict verdict;
    struct stat status;
    bool exists = lstat(path, &status) == 0;

    check(judge_path(judge, path, exists && mode == S_IFREG ? status.st_mode : mode, exists ? &status : NULL,
                     &verdict) == 0,
          "%s", path);
    return verdict;
}

#define EXPECT(field, value, names) \
    FOR_EACH_PART (name_, span_of(names), ' ') \
    check(verdict_on(name_).field == (value), "%.*s has %d", SPAN_ARG(name_), verdict_on(name_).field)
#define THROUGH(names) EXPECT(writing, WRITING_THROUGH, names)
#define HELD(names) EXPECT(writing, WRITING_HELD, names)
#define PLAIN(names) EXPECT(reading, READING_PLAIN, names)
#define CREDENTIAL(names) EXPECT(reading, READING_CREDENTIAL, names)

/* What a guest reads, which lasts until the next call. */
static const char *read_as_guest(const char *name)
{
    static char text[4 * KIB];
    AUTO_STAND_IN struct stand_in stand_in = { 0 };
    AUTO_BUF struct buf content = { 0 };
    struct path_verdict verdict = verdict_on(span_of(name));
    struct stat status;
    int r = 0;

    assert_true(lstat(AT(name), &status) == 0 && file_read(AT_FDCWD, AT(name), &content, MIB) == 0);
    judge_head(buf_span(&content), &verdict);
    if (verdict.reading == READING_CREDENTIAL)
        r = judge_content(judge, AT(name), &status, &verdict, buf_span(&content), NULL, &stand_in);
    assert_true(r >= 0 && span_copy(buf_span(r ? &stand_in.content : &content), text, sizeof(text)));
    return text;
}

static void move(const char *from, const char *to)
{
    assert_int_equal(rename(AT(from), AT(to)), 0);
    judge_note_move(judge, AT(from), AT(to));
}

static void what_a_config_names_is_a_control(void **state)
{
    static const struct {
        const char *script, *held, *through;
    } rows[] = {
        { "git config core.hooksPath tools/hooks", "tools/hooks/ tools/hooks/a/b tools@ TOOLS/Hooks/x",
          "tools/ tools/a" },
        { "git config core.hooksPath ci/_", "ci/pre-commit", "cia" },
        { "git config include.path ../one; git config -f one include.path d/two; mkdir d; "
          "git config -f d/two core.hooksPath checks",
          "one d/two checks/x", "d/three d/checks/x" },
        { "git config include.path config", "", "config" },
        { "git config core.fsmonitor bin/watch; git config alias.a '!git add src/'", "bin/watch", "bin/a src/ src/a" },
        { "git config -f ../home/.gitconfig core.hooksPath mine; git init -q a/b", "mine/x a/b/mine/x a/mine/pre-push",
          "a/mine/x" },
        { "git config -f ../home/.gitconfig include.path $PWD/global", "global", "other" },
        { "mkdir real; ln -s real way; git config core.hooksPath way/hooks", "way real/hooks/x", "real/x" },
        { "git config core.hooksPath checks; git worktree add -q second", "second/checks/x", "second/x" },
        { "git init -q ../lib; git -C ../lib commit -q --allow-empty -m a; "
          "git -c protocol.file.allow=always submodule -q add $PWD/../lib lib; git -C lib config core.hooksPath ../up",
          "up/x .git/modules/lib/hooks/x", "lib/x" },
        { "mkdir s; ln -s ../../s/check .git/hooks/pre-commit", "s/check", "s/other" },
        { "rm -r .git/hooks; mkdir h; ln -s ../h .git/hooks; ln -s ../script h/pre-push", "h/x script", "x" },
        { "touch script; ln script .git/hooks/pre-commit", "script", "x" },
        { "mv .git/objects o; ln -s ../o .git/objects", ".git/objects", "o/x" },
        { "mkdir -p shared/code; ln -s shared/code .vscode; ln -s ../../t.json shared/code/tasks.json",
          "shared/code/x t.json shared@", "shared/x" },
        { "mkdir agent; ln -s agent .claude", "agent/settings.json", "agent/worktrees/a/x" },
        { "mkdir -p .claude/skills/a; ln -s ../../../run .claude/skills/a/run", "run", "x" },
        { "ln -s ../work/bashrc ../home/.bashrc", "bashrc", "zshrc" },
        { "touch tool; chmod u+s tool; mkdir group; chmod g+s group", "tool", "group/" },
        { "git init -q --bare up", "up/hooks/update up/other", "up/refs/heads/a up/HEAD.lock" },
        { "git clone -q --bare . up; git -C up worktree add -q ../../w; rm up/HEAD", "up/hooks/update", "up/index" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        shell("rm -rf work home lib w; mkdir work home; cd work; " REPOSITORY "%s", rows[i].script);
        start_run();
        HELD(rows[i].held);
        THROUGH(rows[i].through);
    }
}

static void a_change_of_config_is_noticed_unannounced(void **state)
{
    in_work(REPOSITORY);
    start_run();
    THROUGH("checks/x mine/x script");
    in_work("git config core.hooksPath checks; ln -s ../../script .git/hooks/update; "
            "git config -f ../home/.gitconfig core.hooksPath mine");
    usleep(RECHECK_US);
    HELD("checks/x mine/x script");
}

static void a_repository_above_the_share_counts(void **state)
{
    shell(REPOSITORY "git config core.hooksPath work/checks; echo KEY=" SECRET " >work/.env; git add work");
    start_run();
    HELD("checks/x");
    assert_true(strv_has(&readable, in_scratch(".git")));
    assert_string_equal(read_as_guest(".env"), "KEY=" SECRET "\n");
}

static void a_config_out_of_reach_holds_all_hooks(void **state)
{
    int status;

    in_work("git init -q a; git init -q b; git -C a config include.path $PWD/../home/more; touch ../home/more; "
            "git config -f ../home/.gitconfig core.hooksPath mine");
    if (!landlock_known_rights())
        skip();
    start_run();

    pid_t child = fork();
    if (child == 0) {
        uint64_t rights = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR;
        int ruleset_fd = landlock_begin(rights);

        setenv("CMOCKA_TEST_ABORT", "1", 1);
        assert_true(landlock_allow(ruleset_fd, AT(""), rights) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
                    landlock_enforce(ruleset_fd) == 0);
        HELD("a/any/pre-commit b/mine/x");
        THROUGH("a/any/other b/any/pre-commit");
        _exit(0);
    }
    assert_true(waitpid(child, &status, 0) == child && status == 0);
}

static void all_that_git_writes_in_daily_work_comes_through(void **state)
{
    AUTO_BUF struct buf list = { 0 };

    in_work(REPOSITORY
            "for n in 1 2 3 4; do echo $n >f; git add f; git commit -qm $n; done; git tag -am a a; "
            "git clone -q --bare . ../up; git fetch -q ../up; echo x >f; git stash -q; git gc -q; "
            "git update-index --split-index; git worktree add -q w; git bisect start HEAD HEAD~3 >/dev/null; "
            "git notes add -m a; git update-server-info; git fsck --lost-found >/dev/null 2>&1; "
            "find .git ! -name config ! -name commondir ! -name gitdir >../list");
    start_run();
    assert_int_equal(file_read(AT_FDCWD, in_scratch("list"), &list, MIB), 0);
    assert_true(span_contains(buf_span(&list), SPAN("BISECT_LOG")));
    FOR_EACH_PART (name, buf_span(&list), '\n')
        check(verdict_on(name).writing == WRITING_THROUGH, "%.*s", SPAN_ARG(name));
}

static void a_folder_with_planted_controls_cannot_become_a_repository(void **state)
{
    static const struct {
        const char *script, *entry;
        enum path_writing writing;
    } rows[] = {
        { "rm -r objects", "up/objects/", WRITING_THROUGH },
        { "rm HEAD", "up/HEAD", WRITING_THROUGH },
        { "rm HEAD; touch hooks/update", "up/HEAD", WRITING_HELD },
        { "rm HEAD; touch hooks/update", "up/worktrees/", WRITING_HELD },
        { "rm HEAD; touch hooks/update", "up/HEAD/", WRITING_THROUGH },
        { "git config core.fsmonitor evil; rm -r refs", "up/refs/", WRITING_HELD },
        { "rm -r refs", "up/refs@", WRITING_HELD },
        { "rm -r refs; ln config ../other", "up/refs/", WRITING_HELD },
        { "rm -r refs; echo /x >objects/info/alternates", "up/refs/", WRITING_HELD },
        { "rm -r refs; mkdir rebase-merge", "up/refs/", WRITING_HELD },
        { "rm -r refs objects", "up/commondir", WRITING_VETTED },
        { "rm -r refs objects; touch hooks/update", "up/refs/", WRITING_THROUGH },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        in_work("rm -rf up other; git init -q --bare up; cd up; %s", rows[i].script);
        start_run();
        check(verdict_on(span_of(rows[i].entry)).writing == rows[i].writing, "row %zu", i);
    }
    THROUGH("up/hooks/other");
    in_work("mkdir up/refs up/objects");
    judge_note_change(judge, AT("up/refs"));
    judge_note_change(judge, AT("up/objects"));
    HELD("up/hooks/other");
}

static void a_folder_with_planted_hooks_cannot_become_a_work_tree(void **state)
{
    in_work(REPOSITORY "git config core.hooksPath checks; git config -f ../home/.gitconfig core.hooksPath mine; "
                       "mkdir -p a/checks b/mine c d; ln -s ../later d/mine");
    start_run();
    HELD("a/.git b/.git/ d/.git/");
    THROUGH("a/.git/ c/.git/ c/mine/x");
    EXPECT(writing, WRITING_VETTED, "c/.git");
    in_work("git init -q c");
    judge_note_change(judge, AT("c/.git"));
    HELD("c/mine/x");
}

static void the_record_of_an_unseen_work_tree_stays(void **state)
{
    in_work(REPOSITORY "git worktree add -q ../out; git worktree add -q in");
    start_run();
    EXPECT(must_stay, true, ".git/worktrees/out/ .git/worktrees/out/index .git/worktrees/out/logs/HEAD");
    EXPECT(must_stay, false, ".git/worktrees/in/ .git/worktrees/in/index .git/worktrees/out/HEAD.lock");
}

static void a_credential_file_stays_one_under_any_name(void **state)
{
    in_work("mkdir d .aws; for f in .env moved.env target hard plain .aws/config a.tfstate; do echo KEY=" SECRET
            " >$f; done; ln -s target .env.local; ln hard d/.npmrc");
    start_run();
    CREDENTIAL("target d/.npmrc hard");
    PLAIN("plain");
    move("moved.env", "d/notes");
    move(".aws", "cloud");
    move("a.tfstate", "state");
    in_work("mv .env unannounced; cp plain draft; mv draft d/notes");
    CREDENTIAL("d/notes cloud/config unannounced");
    assert_null(strstr(read_as_guest("unannounced"), SECRET));

    /* The host is two renames ahead of what the judge has heard. */
    in_work("cp plain new.env; mv new.env first; mv first second");
    judge_note_move(judge, AT("new.env"), AT("first"));
    judge_note_move(judge, AT("first"), AT("second"));
    CREDENTIAL("second");

    in_work("rm .env.local");
    start_run();
    CREDENTIAL("hard target d/notes cloud/config unannounced");
    EXPECT(reading, READING_REFUSED, "state");
    PLAIN("plain");
}

static void a_new_file_does_not_inherit_a_mark_with_its_inode(void **state)
{
    start_run();
    for (int i = 0; i < 50; i++) {
        assert_int_equal(mknod(AT(".env"), S_IFREG | 0600, 0), 0);
        CREDENTIAL(".env");
        assert_true(unlink(AT(".env")) == 0 && mknod(AT("plain"), S_IFREG | 0600, 0) == 0);
        PLAIN("plain");
        assert_int_equal(unlink(AT("plain")), 0);
    }
}

static void marks_outlast_a_full_log_and_a_torn_one(void **state)
{
    in_work("echo KEY=" SECRET " >.env");
    start_run();
    CREDENTIAL(".env");
    in_work("mv .env notes");
    for (int round = 0; round < 3; round++) {
        shell("cd home/.local/share/hushbox/marks; head -c 300000 /dev/zero >>seen; printf '1 1 12' >>seen");
        start_run();
        CREDENTIAL("notes");
    }
}

static void a_run_needs_no_state_folder(void **state)
{
    in_work("echo KEY=" SECRET " >.env; touch ../home/.local");
    start_run();
    assert_int_equal(judge_marks_fd(judge), -1);
    move(".env", "notes");
    CREDENTIAL("notes");
}

static void a_source_is_a_stand_in_for_good(void **state)
{
    in_work(REPOSITORY "mkdir d; echo " SECRET " | tee d/token other >given; git add .");
    assert_true(path_rules_add_source(&rules, AT("d/token"), SPAN("")) == 0 &&
                path_rules_add_source(&rules, AT("given"), SPAN("shown\n")) == 0);
    start_run();
    assert_string_equal(read_as_guest("d/token"), "");
    assert_string_equal(read_as_guest("given"), "shown\n");

    size_t source_count = rules.source_count;
    rules.source_count = 0;
    in_work("cp other draft; mv draft d/token; mv given renamed");
    start_run();
    assert_int_equal(judge_folder_move(judge, AT("d"), AT("e")), -EXDEV);
    assert_string_equal(read_as_guest("d/token"), "");
    assert_string_equal(read_as_guest("renamed"), "");
    assert_string_equal(read_as_guest("other"), SECRET "\n");
    rules.source_count = source_count;
}

static void content_decides_what_a_guest_reads(void **state)
{
    in_work(REPOSITORY "echo KEY=" SECRET
                       " | tee same.env new.env >listed.env; echo KEY=change-me | tee filled.env >calm.env; "
                       "echo PORT=3000 >.env.example; git add same.env filled.env calm.env; git add -N listed.env; "
                       "cp same.env filled.env; echo PORT=1 >calm.env; mkdir node_modules; " KEY_TEXT
                       " | tee deploy node_modules/deploy >node_modules/a.pem; cp new.env node_modules/.env");
    start_run();
    assert_string_equal(read_as_guest("same.env"), "KEY=" SECRET "\n");
    assert_string_equal(read_as_guest("filled.env"), "KEY=change-me\n");
    assert_string_equal(read_as_guest("calm.env"), "PORT=1\n");
    assert_string_equal(read_as_guest(".env.example"), "PORT=3000\n");
    assert_non_null(strstr(read_as_guest("listed.env"), "KEY="));
    assert_non_null(strstr(read_as_guest("node_modules/deploy"), SECRET));
    assert_non_null(strstr(read_as_guest("node_modules/a.pem"), SECRET));
    move("deploy", "node_modules/taken");
    FOR_EACH_PART (name, SPAN("new.env listed.env node_modules/.env node_modules/taken"), ' ') {
        AUTO_FREE char *text = span_dup(name);

        check(!strstr(read_as_guest(text), SECRET), "%s", text);
    }
}

static void the_rules_hide_and_show(void **state)
{
    in_work(REPOSITORY "mkdir private s; touch file audit.1 audit.2; git add audit.1; ln file link; " KEY_TEXT
                       " >s/key");
    assert_int_equal(strv_add(&rules.hidden, span_of(AT("private"))) | strv_add(&rules.hidden, span_of(AT("file"))) |
                         strv_add(&rules.audit_files, span_of(AT("audit.jsonl"))) |
                         strv_add(&rules.read_only, span_of(AT("bin/hushbox"))) |
                         strv_add(&rules.controls, span_of(AT("conf/a.yaml"))) |
                         strv_add(&rules.shown, span_of(AT("s"))) |
                         strv_add(&rules.shown, span_of(in_scratch("home/.ssh/known_hosts"))) |
                         path_rules_add_share(&rules, &(struct path_share){ (char *)in_scratch("home") }),
                     0);
    start_run();
    EXPECT(reading, READING_HIDDEN, "private/ private/a link audit.jsonl audit.jsonl.1.gz audit.2 ../home/.ssh/config");
    EXPECT(writing, WRITING_REFUSED, "private/a file audit.jsonl.1 bin/hushbox ../home/a");
    HELD("conf/a.yaml conf@ s/.envrc");
    PLAIN("audit.1 s/.env s/a.tfstate .ssh/config ../home/.ssh/ ../home/.ssh/known_hosts");
    assert_non_null(strstr(read_as_guest("s/key"), SECRET));
    in_work("mv private unannounced");
    EXPECT(reading, READING_HIDDEN, "unannounced/ unannounced/a");
}

static void a_marker_counts_only_if_it_came_before_the_run(void **state)
{
    in_work("mkdir .venv target env src; touch .venv/pyvenv.cfg target/CACHEDIR.TAG src/CACHEDIR.TAG; "
            "git init -q .venv/src/a");
    if (!file_birth_ns(AT_FDCWD, AT("env")))
        skip();
    start_run();
    usleep(TICK_US);
    in_work("touch env/pyvenv.cfg");
    EXPECT(is_rebuilt, true, ".venv/bin/a target/a");
    EXPECT(is_rebuilt, false, ".venv/ env/a src/a .venv/src/a/b");
}

static void a_folder_moves_only_if_its_files_stay_what_they_are(void **state)
{
    static const struct {
        const char *from, *to;
        int result;
    } rows[] = {
        { "src", "lib", 0 },
        { "app", "src/app", 0 },
        { "up", "src/up", 0 },
        { "linked", "sibling", 0 },
        { "node_modules/editor", "node_modules/.editor-old", 0 },
        { "node_modules/plain", "plain", 0 },
        { "fresh", ".pytest_cache", 0 },
        { "src", ".config", 0 },
        { ".git/refs/heads", ".git/refs/tips", 0 },
        { "src", ".vscode", -EXDEV },
        { "conf", ".config", -EXDEV },
        { "app/.vscode", "code", -EXDEV },
        { ".docker", "docker", -EXDEV },
        { "node_modules/editor", "editor", -EXDEV },
        { "fresh-key", "node_modules/key", -EXDEV },
        { "src", "node_modules/src", -EXDEV },
        { "src", "shown/src", -EXDEV },
        { ".git", "git", -EXDEV },
        { "app/.git", "src/.git", -EXDEV },
        { "src", "src2/.git", -EXDEV },
        { ".git/hooks", "hooks", -EXDEV },
        { "src", ".git/refs/src", -EXDEV },
        { "tools", "other", -EXDEV },
        { "src", "tools/deep", -EXDEV },
        { "a", "b", -EXDEV },
        { "linked", "src/linked", -EXDEV },
    };

    in_work(REPOSITORY
            "git config core.hooksPath tools/deep/hooks; git init -q app; git init -q --bare up; "
            "git -C app config core.hooksPath checks; mkdir -p src tools a/private app/.vscode conf/mise "
            ".docker node_modules/editor/.vscode node_modules/plain shown linked; ln -s ../rc linked/.envrc; "
            "touch src/a conf/mise/config.toml .docker/config.json node_modules/plain/a");
    assert_int_equal(strv_add(&rules.hidden, span_of(AT("a/private"))) | strv_add(&rules.shown, span_of(AT("shown"))),
                     0);
    start_run();
    usleep(TICK_US);
    in_work("mkdir fresh fresh-key; touch fresh/a; " KEY_TEXT " >fresh-key/deploy");
    for (size_t i = 0; i < COUNT(rows); i++)
        if (strcmp(rows[i].from, "fresh") != 0 || file_birth_ns(AT_FDCWD, AT("fresh")))
            check(judge_folder_move(judge, AT(rows[i].from), AT(rows[i].to)) == rows[i].result, "%s to %s",
                  rows[i].from, rows[i].to);
    move("app", "src/app");
    HELD("src/app/checks/x");
}

static void what_was_found_outlasts_the_cache(void **state)
{
    char name[32];

    in_work("mkdir a; ln -s ../script a/.envrc; git init -q --bare up");
    start_run();
    HELD("a/.envrc script");
    for (int i = 0; i < 2 * SURVEY_MAX_FOLDERS; i++) {
        snprintf(name, sizeof(name), "%d/%d/x", i / 100, i);
        THROUGH(name);
    }
    HELD("script up/hooks/update");
}

#define JUDGE_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        JUDGE_TEST(what_a_config_names_is_a_control),
        JUDGE_TEST(a_change_of_config_is_noticed_unannounced),
        JUDGE_TEST(a_repository_above_the_share_counts),
        JUDGE_TEST(a_config_out_of_reach_holds_all_hooks),
        JUDGE_TEST(all_that_git_writes_in_daily_work_comes_through),
        JUDGE_TEST(a_folder_with_planted_controls_cannot_become_a_repository),
        JUDGE_TEST(a_folder_with_planted_hooks_cannot_become_a_work_tree),
        JUDGE_TEST(the_record_of_an_unseen_work_tree_stays),
        JUDGE_TEST(a_credential_file_stays_one_under_any_name),
        JUDGE_TEST(a_new_file_does_not_inherit_a_mark_with_its_inode),
        JUDGE_TEST(marks_outlast_a_full_log_and_a_torn_one),
        JUDGE_TEST(a_run_needs_no_state_folder),
        JUDGE_TEST(a_source_is_a_stand_in_for_good),
        JUDGE_TEST(content_decides_what_a_guest_reads),
        JUDGE_TEST(the_rules_hide_and_show),
        JUDGE_TEST(a_marker_counts_only_if_it_came_before_the_run),
        JUDGE_TEST(a_folder_moves_only_if_its_files_stay_what_they_are),
        JUDGE_TEST(what_was_found_outlasts_the_cache),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
