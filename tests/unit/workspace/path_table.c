/* The table of paths by names alone, what git's config names, and that the docs print the table. */
#include "base/fd.h"
#include "base/path.h"
#include "unit.h"
#include "workspace/paths/git_names.h"
#include "workspace/paths/key_head.h"
#include "workspace/paths/place.h"

#define MOSTLY(format) ((format) | FORMAT_MOSTLY_SETTINGS)
/* Tests run in the build folder, from which the compiler was given this file. */
#define PATHS_PAGE_FROM_HERE "../../../docs/paths.md"

static struct path_matcher *matcher;

/* A last slash makes the path a folder's, and a last "@" a link's. */
static struct path_verdict judge_by_name(struct span path)
{
    mode_t mode = span_ends(path, "/") ? S_IFDIR : span_ends(path, "@") ? S_IFLNK : S_IFREG;
    struct path_place folder = { .is_shared = true };
    struct entry_name name;

    for (path.len -= mode != S_IFREG;;) {
        entry_name_set(&name, span_next(&path, '/'));

        struct path_place own = place_step(matcher, &folder, &name, path.len || mode == S_IFDIR);
        if (!path.len)
            return place_verdict(matcher, &folder, &own, &name, mode, false);
        folder = own;
        place_settle(matcher, &folder, &(struct folder_facts){ 0 });
    }
}

static void names_say_how_a_file_is_read(void **state)
{
    static const struct {
        enum path_reading reading;
        enum stand_in_format format;
        const char *paths;
    } rows[] = {
        { READING_PLAIN, 0,
          "main.c|env.ts|jest.env.js|environment|.env/|.env/bin/python|.env@|compose.yaml|id_rsa.pub|config|"
          "src/credentials/|src/credentials.ts|.docker/Dockerfile|.aws/task.json|key|main.c~|.main.c.swp|libc.so.6|"
          "node_modules/a/test.key|lib/site-packages/certifi/cacert.pem|.git/"
          "HEAD|auth.json|.terraform.tfstate.lock.info" },
        { READING_CREDENTIAL, FORMAT_ENV,
          ".env|.ENV|.env.|.env |.e\u200cnv|.env.local|prod.env|.env~|#.env#|.env.bak|.env-old|prod.env.orig|"
          "prod.env.~1~|prod.env.2024-01-01|prod.env copy|prod.env (2)|prod.env___jb_tmp___|.envrc|.dev.vars|"
          ".dev.vars.staging|a/b/.flaskenv|.envs/.production/.django|node_modules/.cache/app/.env|.\u017fecrets" },
        { READING_CREDENTIAL, FORMAT_UNKNOWN,
          ".env.swp|..env.swo|.prod.env.swp|.npmrc.swp|.terraform.tfvars.un~|.git/.config.swp|.bash_history|"
          "store.p12|.gnupg/private-keys-v1.d/a|.pgpass" },
        { READING_CREDENTIAL, FORMAT_SETTINGS,
          "terraform.tfvars|a.auto.tfvars|terraform.tfvars.bak|.aws/credentials|credentials.toml|credentials_old" },
        { READING_CREDENTIAL, MOSTLY(FORMAT_SETTINGS),
          ".npmrc|etc/npmrc|.npmrc.bak.2~|pip.conf|node_modules/a/.npmrc" },
        { READING_CREDENTIAL, MOSTLY(FORMAT_GIT_CONFIG),
          ".git/config|.git/config.lock|.git/modules/a/config|.GIT/Config" },
        { READING_CREDENTIAL, MOSTLY(FORMAT_JSON), ".mcp.json|.cursor/mcp.json|.claude/settings.local.json" },
        { READING_CREDENTIAL, FORMAT_JSON, ".env.json|a.tfvars.json|.docker/config.json|service-account.json" },
        { READING_CREDENTIAL, FORMAT_PEM, "deploy.pem|id_ed25519|config/master.key|tls.\u212aey" },
        { READING_CREDENTIAL, FORMAT_URLS, ".git-credentials" },
        { READING_REFUSED, 0, "terraform.tfstate|terraform.tfstate.1699999999.backup|.pulumi/stacks/a/dev.json" },
        { READING_HIDDEN, 0, "~/.ssh/|~/.ssh/config|~/.config/gh/hosts.yml|~/.npmrc|a/.hushbox-draft-12.3" },
    };

    FOR_EACH (const __typeof__(*rows), row, rows, COUNT(rows)) {
        FOR_EACH_PART (path, span_of(row->paths), '|') {
            struct path_verdict verdict = judge_by_name(path);

            check(verdict.reading == row->reading && verdict.format == row->format, "'%.*s' has %d and %d",
                  SPAN_ARG(path), verdict.reading, verdict.format);
        }
    }
}

static void names_say_how_a_file_is_written(void **state)
{
    static const char *const rows[] = {
        [WRITING_THROUGH] =
            "main.c Makefile package.json .env .bashrc bin/tool src/hooks/pre-commit .github/workflows/ci.yml .github/ "
            ".claude/ .claude/worktrees/ .claude/worktrees/a/main.c .config/other .gitignore .gitmodules link@ "
            "node_modules/a/.vscode/settings.json node_modules/a/.github@ site-packages/a/.pre-commit-config.yaml "
            ".git/ .git/HEAD.lock .git/index.stash.12.lock .git/next-index-7.lock .git/BISECT_LOG .git/gc.pid "
            ".git/packed-refs.new .git/hooks/ .git/hooks/update.sample .git/info/ .git/info/exclude .git/branches/ "
            ".git/objects/pack/tmp_pack_a .git/refs/heads/config .git/refs/heads/hushbox/a .git/lfs/tmp/a "
            ".git/tAbC123@ "
            ".git/modules/a/b/hooks/update.sample .git/modules/logs/HEAD .git/worktrees/a/locked",
        [WRITING_VETTED] = ".git sub/.git .git/config .git/config.lock .git/commondir .git/worktrees/a/gitdir "
                           ".git/modules/a/b/config node_modules/a/.git/config",
        [WRITING_HELD] =
            ".vscode/ .vscode@ .vscode/tasks.json a/.VSCode/x .vscode./x .idea/runConfigurations/a.xml "
            "a.code-workspace "
            ".claude@ .claude/settings.json .claude/hooks/a/b .claude/worktrees@ .claude/worktrees/a/.mcp.json "
            ".claude/hooks/node_modules/a .cursor/mcp.json .envrc mise.local.toml .config@ .config/mise/config.toml "
            ".devcontainer/devcontainer.json .husky/_/h lefthook.yml .pre-commit-config.yaml hushbox.yaml "
            "hu\u017fhbox.yaml "
            ".devcontainer.j\u017fon .lint\ufb06agedrc ~/.bashrc ~/.config/fish/config.fish .hg/hgrc "
            ".git@ .GIT git~1/hooks/update .git/hooks/pre-commit .git/hooks@ .git/hooks/a.sample@ .git/Hooks/ "
            ".git/CONFIG "
            ".git/config.worktree .git/info/attributes .git/info/grafts .git/objects/info/alternates .git/objects@ "
            ".git/rebase-merge/ .git/rebase-merge/git-rebase-todo .git/rebase-apply/ .git/sequencer/todo "
            ".git/branches/a .git/remotes/ .git/unknown .git/refs/.git/ .git/modules/a/hooks/update "
            ".git/modules/a/rebase-merge/ .git/modules/file node_modules/a/.git/hooks/update",
        [WRITING_REFUSED] = ".git/refs/hushbox/ .git/refs/hushbox/a .git/refs/HushBox ~/.ssh/authorized_keys",
    };

    for (size_t i = 0; i < COUNT(rows); i++)
        FOR_EACH_PART (path, span_of(rows[i]), ' ')
            check(judge_by_name(path).writing == i, "'%.*s' has %d", SPAN_ARG(path), judge_by_name(path).writing);
}

static void only_sure_folders_count_as_rebuilt(void **state)
{
    FOR_EACH_PART (path, SPAN("node_modules/a a/__pycache__/b.pyc .next/cache/ x/site-packages/a/b"), ' ')
        check(judge_by_name(path).is_rebuilt, "%.*s", SPAN_ARG(path));
    FOR_EACH_PART (path, SPAN("node_modules/ build/a dist/a target/a .venv/a vendor/a node_modules/a/.git/HEAD"), ' ')
        check(!judge_by_name(path).is_rebuilt, "%.*s", SPAN_ARG(path));
}

/* So no row is lost to a slip in its spelling, or to the matcher's limits. */
static void every_pattern_matches_its_own_example(void **state)
{
    FOR_EACH (const struct path_row, row, path_table, path_table_count) {
        FOR_EACH_PART (pattern, span_of(row->patterns), ' ') {
            AUTO_BUF struct buf example = { 0 };
            struct path_match match = { 0 };
            struct folded_name folded;

            buf_add(&example, pattern);
            buf_replace(&example, SPAN("*"), SPAN("x"));
            FOR_EACH_PART (name, buf_span(&example), '/')
                match = path_match_step(matcher, &match, name_fold(name, &folded),
                                        name_rest.len || span_ends(pattern, "/"));
            if (row->kinds == KIND_WORK_TREES)
                check(match.kinds == 0, "%.*s", SPAN_ARG(pattern));
            else
                check(row->marker ? match.marker == row->marker : (match.kinds & row->kinds) == row->kinds, "%.*s",
                      SPAN_ARG(pattern));
        }
    }
}

static void a_key_is_known_by_its_start(void **state)
{
    static const struct {
        struct span head;
        int format; /* or -1 */
    } rows[] = {
        { BYTES("-----BEGIN OPENSSH PRIVATE KEY-----\nAAAA"), FORMAT_PEM },
        { BYTES("\xef\xbb\xbf\r\n-----BEGIN RSA PRIVATE KEY-----\r\n"), FORMAT_PEM },
        { BYTES("-----BEGIN CERTIFICATE-----\nA\n-----END CERTIFICATE-----\n-----BEGIN PRIVATE KEY-----"), FORMAT_PEM },
        { BYTES("Bag Attributes\n  a: b\n-----BEGIN PRIVATE KEY-----"), FORMAT_PEM },
        { BYTES("# created: today\r\n# public key: age1\r\nAGE-SECRET-KEY-1AAAA"), FORMAT_UNKNOWN },
        { BYTES("\xff\xfeP\0u\0T\0T\0Y\0-\0U\0s\0e\0r\0-\0K\0e\0y\0-\0F\0i\0l\0e\0-\0"), FORMAT_UNKNOWN },
        { BYTES("{\n  \"type\" : \"service_account\",\n"), FORMAT_JSON },
        { BYTES("apiVersion: v1\nclusters:\n- cluster:"), FORMAT_YAML },
        { BYTES("-----BEGIN CERTIFICATE-----\nA\n-----END CERTIFICATE-----\n"), -1 },
        { BYTES("KEY = '''-----BEGIN PRIVATE KEY-----"), -1 },
        { BYTES("{\"enum\": [\"type\", \"service_account\"]}"), -1 },
        { BYTES("#"), -1 },
        { BYTES(""), -1 },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        enum stand_in_format format;

        check((key_head_find(rows[i].head, false, &format) ? (int)format : -1) == rows[i].format, "row %zu", i);
    }
}

static void a_config_names_what_git_obeys(void **state)
{
    static const char *const rows[][2] = {
        { "[core]hooksPath=.husky/_", ".husky/_ .husky" },
        { "\xef\xbb\xbf[CORE]\r\n\tHooksPath = ~/hooks\r\n", "/home/hooks" },
        { "[core]fsmonitor=./watch", "./watch" },
        { "[core]fsmonitor=true\neditor=vim -n\n[alias]s=diff origin/main", "" },
        { "[filter \"a\"]clean=python3 -u strip %f", "strip" },
        { "[merge \"a\"]driver=\\\"$(git rev-parse --show-toplevel)/tools/merge\\\" %A", "tools/merge" },
        { "[alias]go=!sh run && lint.py", "run lint.py" },
        { "[credential \"https://a.test\"]helper=!$TOP/bin/login", "bin/login" },
        { "[includeIf \"onbranch:a\"]path=../more", "/work/.git/../more" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_GIT_NAMES struct git_names names = { 0 };
        AUTO_BUF struct buf found = { 0 };

        assert_int_equal(git_names_parse(&names, span_of(rows[i][0]), "/work/.git", "/home"), 0);
        strv_join(&names.folders, " ", &found);
        strv_join(&names.programs, " ", &found);
        strv_join(&names.configs, " ", &found);
        assert_holds(&found, span_of(rows[i][1]));
    }
}

static void a_secret_keeps_its_kind_in_any_copy(void **state)
{
    static const char *const endings[] = { "~", ".bak", "-old", ".1", ".2030-01-02", " copy", ".orig", "_backup" };
    static const char *const names[] = { ".npmrc", "prod.env", "id_rsa", "a.tfvars", "credentials.json", "a.tfstate" };
    unsigned seed = 1;

    for (int round = 0; round < 2000; round++) {
        AUTO_BUF struct buf copy = { 0 };
        const char *name = names[(size_t)rand_r(&seed) % COUNT(names)];

        for (const char *c = name; *c; c++)
            buf_add_char(&copy, (char)(rand_r(&seed) % 2 ? ascii_upper(*c) : *c));
        for (int left = rand_r(&seed) % 4; left; left--)
            buf_add_string(&copy, endings[(size_t)rand_r(&seed) % COUNT(endings)]);
        check(judge_by_name(buf_span(&copy)).reading == judge_by_name(span_of(name)).reading, "%s", buf_string(&copy));
    }
}

static void add_doc_row(struct buf *out, const struct path_row *row)
{
    buf_printf(out, "| %s |", row->title);
    FOR_EACH_PART (pattern, span_of(row->patterns), ' ')
        buf_printf(out, " `%.*s`", SPAN_ARG(pattern));
    if (row->marker)
        buf_printf(out, ", with `%s` in it", row->marker);
    buf_add_string(out, " |\n");
}

static void the_docs_print_the_table(void **state)
{
    static const struct {
        const char *heading;
        unsigned kinds;
    } sections[] = {
        { "\n## Credential files\n", KIND_CREDENTIAL | KIND_KEY },
        { "\n## Refused files\n", KIND_STATE },
        { "\n## Hidden files\n", KIND_HIDDEN | KIND_DRAFT },
        { "\n## Control files\n", KIND_CONTROL },
        { "\n### Exceptions\n", KIND_WORK_TREES },
        { "\n## Folders that tools rebuild\n", KIND_REBUILT },
    };
    AUTO_BUF struct buf page = { 0 };
    size_t printed = 0;
    bool differs = false;
    char path[PATH_MAX];

    assert_true(realpath(__FILE__, path) && path_up(path) && path_join(path, path, SPAN(PATHS_PAGE_FROM_HERE)));
    assert_int_equal(file_read(AT_FDCWD, path, &page, MIB), 0);
    for (size_t i = 0; i < COUNT(sections); i++) {
        AUTO_BUF struct buf wanted = { 0 };
        struct span rest = buf_span(&page), table;

        FOR_EACH (const struct path_row, row, path_table, path_table_count) {
            if (row->kinds & sections[i].kinds) {
                add_doc_row(&wanted, row);
                printed++;
            }
        }
        assert_true(span_cut(&rest, span_of(sections[i].heading), NULL) && span_cut(&rest, SPAN("|---|---|\n"), NULL));
        if (!span_cut(&rest, SPAN("\n\n"), &table) || !span_equal(table, span_trim(buf_span(&wanted)))) {
            printf("%s\n%s", sections[i].heading, buf_string(&wanted));
            differs = true;
        }
    }
    check(!differs, "docs/paths.md must have the rows that are printed above");
    assert_int_equal(printed, path_table_count);
    FOR_EACH_PART (word, SPAN(PATH_COPY_WORDS), ' ') {
        char quoted[32];

        snprintf(quoted, sizeof(quoted), "`%.*s`", SPAN_ARG(word));
        check(span_contains(buf_span(&page), span_of(quoted)), "%s", quoted);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_say_how_a_file_is_read),        cmocka_unit_test(names_say_how_a_file_is_written),
        cmocka_unit_test(only_sure_folders_count_as_rebuilt),  cmocka_unit_test(every_pattern_matches_its_own_example),
        cmocka_unit_test(a_key_is_known_by_its_start),         cmocka_unit_test(a_config_names_what_git_obeys),
        cmocka_unit_test(a_secret_keeps_its_kind_in_any_copy), cmocka_unit_test(the_docs_print_the_table),
    };
    AUTO_FREE struct path_matcher *owned = matcher = path_matcher_make();

    return owned ? cmocka_run_group_tests(tests, NULL, NULL) : 1;
}
