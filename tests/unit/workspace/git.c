#include "credential/redact.h"
#include "unit.h"
#include "workspace/git/config.h"
#include "workspace/git/index.h"

#include <sys/mman.h>
#include <unistd.h>

static void git_config_is_read_as_git_reads_it(void **state)
{
    static const char *const rows[][2] = {
        { "\xef\xbb\xbf[Core]\r\n\tHooksPath = a b  \r\n", "core.hookspath<a b>" },
        { "[core] bare\n# x = y\n; x = y\nz=1;note", "core.bare<>core.z<1>" },
        { "[a \"B\\\"]\"]c=d\n[A.B]\nc=e", "a.B\"].c<d>a.b.c<e>" },
        { "[a]b = \" c#\"d \\\n e", "a.b< c#d  e>" },
        { "[a]b = \\n\\t\\b\\\\\\\"", "a.b<\n\t\b\\\">" },
        { "[a]b = c # \\\nd = e", "a.b<c>a.d<e>" },
        { "[a]\n=x\n1b=x\nc=d", "a.c<d>" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO(git_config_parser_free) struct git_config_parser parser = { .rest = span_of(rows[i][0]) };
        AUTO_BUF struct buf out = { 0 };

        while (git_config_next(&parser))
            buf_printf(&out, "%s<%s>", buf_string(&parser.key), buf_string(&parser.value));
        assert_holds(&out, span_of(rows[i][1]));
    }
}

static void a_quoted_value_cannot_add_a_key(void **state)
{
    AUTO_BUF struct buf out = { 0 };

    git_config_add_quoted(&out, "x\"\n[core]pager=y\\");
    assert_holds(&out, SPAN("\"x\\\"\\n[core]pager=y\\\\\""));
}

static void load_text(struct git_config *config, const char *text, bool includes_itself)
{
    int fd = memfd_create("config", MFD_CLOEXEC);
    char path[32];

    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    assert_true(dprintf(fd, "%s%s\n", text, includes_itself ? path : "") > 0);
    git_config_load(config, path);
    close(fd);
}

static void includes_are_followed_where_git_would_follow_them(void **state)
{
    static const struct {
        const char *text, *git_dir;
        bool is_followed;
    } rows[] = {
        { "[include]", "/x", true },
        { "[includeIf \"gitdir:~/work/\"]", "/no-such-home/work/a/.git", true },
        { "[includeIf \"gitdir/i:WORK/\"]", "/no-such-home/work/a/.git", true },
        { "[includeIf \"gitdir:~/work/\"]", "/no-such-home/workshop/.git", false },
        { "[includeIf \"onbranch:main\"]", NULL, true },
        { "[included]", NULL, false },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO(git_config_free) struct git_config config = { .home = "/no-such-home", .git_dir = rows[i].git_dir };
        AUTO_BUF struct buf text = { 0 };

        buf_printf(&text, "%s path = ~/more", rows[i].text);
        load_text(&config, buf_string(&text), false);
        check(strv_has(&config.files, "/no-such-home/more") == rows[i].is_followed, "row %zu", i);
    }
}

static void the_last_entry_counts_and_a_loop_of_includes_ends(void **state)
{
    AUTO(git_config_free) struct git_config config = { .home = "/" };

    load_text(&config, "[a]b=1\nb=2\n[a \"b=posing\"]c=3\n[include]path=", true);
    assert_string_equal(git_config_get(&config, "a.b"), "2");
    assert_null(git_config_get(&config, "a.c"));
    assert_in_range(config.files.count, 2, 32);
}

/* `rest` is the flags, the path and the padding. */
static void add_index_entry(struct buf *out, size_t hash_len, struct span rest)
{
    add_repeated(out, "t", 24);
    wire_put_u32(out, GIT_MODE_SUBMODULE);
    add_repeated(out, "o", 12);
    add_repeated(out, "h", hash_len);
    buf_add(out, rest);
}

static void an_index_lists_its_whole_entries(void **state)
{
    static const struct {
        uint32_t version;
        size_t hash_len;
        struct span first, second;
        const char *paths;
    } rows[] = {
        { 2, 20, BYTES("\0\2xy\0\0\0\0\0\0\0\0"), BYTES("\0\1z\0"), "xy z " },
        { 2, 32, BYTES("\0\2xy\0\0\0\0"), BYTES("\0\1z\0\0\0\0\0"), "xy z " },
        { 3, 20, BYTES("\x40\2\0\0xy\0\0\0\0\0\0"), BYTES("\0\1z\0"), "xy z " },
        { 4, 20, BYTES("\0\3\0x/y\0"), BYTES("\0\3\1z\0"), "x/y x/z " },
        { 4, 20, BYTES("\0\3\0x/y\0"), BYTES("\0\1\xff\x7fz\0"), "x/y z " },
        { 5, 20, BYTES("\0\1z\0"), BYTES("\0\1z\0"), "" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_BUF struct buf bytes = { 0 };

        buf_add_string(&bytes, "DIRC");
        wire_put_u32(&bytes, rows[i].version);
        wire_put_u32(&bytes, UINT32_MAX);
        add_index_entry(&bytes, rows[i].hash_len, rows[i].first);
        add_index_entry(&bytes, rows[i].hash_len, rows[i].second);
        for (size_t len = 0; len <= buf_len(&bytes); len++) {
            AUTO(git_index_free) struct git_index index;
            AUTO_BUF struct buf paths = { 0 };

            git_index_begin(&index, span_head(buf_span(&bytes), len), rows[i].hash_len);
            while (git_index_next(&index) && index.mode == GIT_MODE_SUBMODULE)
                buf_printf(&paths, "%s ", buf_string(&index.path));
            check(span_starts(span_of(rows[i].paths), buf_string(&paths)), "row %zu: %s", i, buf_string(&paths));
            check(len < buf_len(&bytes) || span_is(buf_span(&paths), rows[i].paths), "row %zu", i);
        }
    }
}

/* A row without a second text is left as it is. */
static void check_redacts(bool (*redact)(struct span, struct buf *), const char *const rows[][2], size_t count)
{
    for (size_t i = 0; i < count; i++) {
        AUTO_BUF struct buf out = { 0 };
        bool changed = redact(span_of(rows[i][0]), &out);

        assert_holds(&out, span_of(rows[i][1] ? rows[i][1] : rows[i][0]));
        check(changed == (rows[i][1] != NULL), "%s", rows[i][0]);
    }
}

static void settings_lose_their_credentials_and_nothing_else(void **state)
{
    static const char *const rows[][2] = {
        { "url = https://me:p@'ss@git.test/a@b", "url = https://git.test/a@b" },
        { "[url \"https://made-up@git.test/\"]", "[url \"https://git.test/\"]" },
        { "url = ssh://me:made-up@git.test", "url = ssh://git.test" },
        { "[http] extraHeader = Authorization: x\n\tsslVerify = true\n", "[http] extraHeader =\n\tsslVerify = true\n" },
        { "helper = \"!f() { echo password=x; }; f\"", "helper =" },
        { "registry=https://npm.test/?token=made-up", "registry=" },
        { "token = made\\\nup\nnext = 1", "token =\nnext = 1" },
        { "a=b\r//npm.test/:_authToken=made-up\r\nc=d", "a=b\r//npm.test/:_authToken=\r\nc=d" },
        { "\"//npm.test/:_auth\" = bWFkZQ==", "\"//npm.test/:_auth\" =" },
        { "_authToken=${TOKEN:-made-up}", "_authToken=" },
        { "password: made=up\n", "password:\n" },
        { "password =\n  pypi-made\n  up==\nusername = me", "password =\nusername = me" },
        { "url = ssh://git@git.test/a\nurl = git@git.test:a\n" },
        { "_authToken=${TOKEN}\n_password=\"${PASS?}\"\r\n" },
        { "index-url = https://me:${TOKEN}@pypi.test https://${TOKEN}@pypi.test" },
        { "index-servers =\n  pypi\n[pypi]\npassword =\n" },
    };

    check_redacts(redact_settings, rows, COUNT(rows));
}

static void nothing_in_a_netrc_shields_a_password(void **state)
{
    static const char *const rows[][2] = {
        { "machine a login me password made-up\n", "machine a login \"\" password \"\"\n" },
        { "password\r\n\tmade-up\r\nmachine a", "password\r\n\t\"\"\r\nmachine a" },
        { "password \"made \\\" port up\" port 1", "password \"\" port 1" },
        { "password made\\ up machine a", "password \"\"  machine a" },
        { "password password\nmachine a", "password \"\"\nmachine a" },
        { "# work login\npassword made-up", "# work login\npassword \"\"" },
        { "machine login password made-up", "machine login \"\" \"\"" },
        { "# the \"old one\npassword made-up", "# the \"old one\npassword \"\"" },
        { "login \"me\npassword \"made-up\"", "login \"\"\npassword \"\"" },
        { "#password made-up", "#password \"\"" },
        { "machine a\ndefault\n" },
    };

    check_redacts(redact_netrc, rows, COUNT(rows));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(git_config_is_read_as_git_reads_it),
        cmocka_unit_test(a_quoted_value_cannot_add_a_key),
        cmocka_unit_test(includes_are_followed_where_git_would_follow_them),
        cmocka_unit_test(the_last_entry_counts_and_a_loop_of_includes_ends),
        cmocka_unit_test(an_index_lists_its_whole_entries),
        cmocka_unit_test(settings_lose_their_credentials_and_nothing_else),
        cmocka_unit_test(nothing_in_a_netrc_shields_a_password),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
