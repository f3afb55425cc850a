/* A workspace's guards, failing the Nth allocation, open or look-up for every N: all are there, or it is refused. */
#include "base/fd.h"
#include "base/tree.h"
#include "scarce.h"
#include "unit.h"
#include "workspace/review/write_guard.h"

/* The mode of an open is left out, as nothing is created so. */
#define STARVE(type, name, failure, parameters, ...) \
    type real_##name parameters __asm__("__real_" #name); \
    type failing_##name parameters __asm__("__wrap_" #name); \
    type failing_##name parameters \
    { \
        return fails() ? (errno = EMFILE, failure) : real_##name(__VA_ARGS__); \
    }

STARVE(int, open64, -1, (const char *path, int flags), path, flags)
STARVE(int, openat64, -1, (int fd, const char *path, int flags), fd, path, flags)
STARVE(int, access, -1, (const char *path, int mode), path, mode)

static char top[] = "/tmp/hushbox-shortage-XXXXXX";
static struct spec spec = { .storage.has_root = true, .workspace_mode = WORKSPACE_WRITABLE };

static int make_workspace(void **state)
{
    static const char *const rows[][2] = {
        { ".gitconfig", "[core]hooksPath=~/work/callers" },
        { "work/callers/hook", "" },
        { "work/.git/config", "[include]path=../more\n[remote]url=https://me:made-up@git.test" },
        { "work/more", "[core]hooksPath=checks" },
        { "work/checks/hook", "" },
        { "work/script", "" },
        { "work/deep/.env", "KEY=made-up" },
        { "work/.npmrc", "_authToken=made-up" },
        { "work/linked/.git", "gitdir: ../apart" },
        { "work/apart/commondir", "../common" },
        { "work/apart/HEAD", "" },
        { "work/common/config", "[include]path=../last" },
        { "work/bare/HEAD", "" },
        { "work/bare/objects/a", "" },
        { "work/bare/refs/a", "" },
        { "work/bare/config", "[core]repositoryformatversion=0" },
    };
    char path[PATH_MAX];

    assert_true(mkdtemp(top) && chdir(top) == 0 && path_join(spec.workspace, top, SPAN("work")));
    for (size_t i = 0; i < COUNT(rows); i++) {
        assert_true(path_join(path, top, span_of(rows[i][0])) && path_up(path) && path_make_folders(path, 0755) == 0);

        FILE *file = fopen(rows[i][0], "we");
        assert_true(file && fputs(rows[i][1], file) >= 0 && fclose(file) == 0);
    }
    return symlink("../script", "work/checks/link") || strv_printf(&spec.caller, "HOME=%s", top);
}

static int remove_workspace(void **state)
{
    strv_free(&spec.caller);
    return tree_remove(AT_FDCWD, top);
}

static int list_write_guarded(struct buf *out)
{
    static const char *const paths[] = {
        "callers", "more", "checks", "script", "apart/hooks/a", "last", "bare/config"
    };
    AUTO(write_guard_free) struct write_guard write_guard = { 0 };
    AUTO_CLOSE int fd = open(spec.workspace, O_PATH | O_CLOEXEC);

    write_guard.spec.caller = spec.caller;
    allocations.is_armed = true;
    int r = write_guard_open(&write_guard, fd, NULL);
    for (size_t i = 0; i < COUNT(paths) && r == 0; i++) {
        bool forbids = write_guard_forbids(&write_guard, &(struct git_place){ 0 }, paths[i], S_IFREG);

        r = write_guard.shortage;
        check(forbids, "failing %zu loses %s", allocations.failing, paths[i]);
    }
    allocations.is_armed = false;
    for (size_t i = 0; i < COUNT(paths); i++)
        buf_printf(out, "/%s\n", paths[i]);
    return r;
}

static void fail_each(int (*list)(struct buf *out))
{
    AUTO_BUF struct buf whole = { 0 };

    allocations.count = allocations.failing = 0;
    assert_int_equal(list(&whole), 0);
    assert_true(span_contains(buf_span(&whole), SPAN("script\n")));
    for (allocations.failing = allocations.count; allocations.failing; allocations.failing--) {
        AUTO_BUF struct buf found = { 0 };

        allocations.count = 0;
        if (list(&found) < 0)
            continue;
        for (struct span rest = buf_span(&whole); rest.len;) {
            struct span line = span_next(&rest, '\n');

            check(span_contains(buf_span(&found), span_make(line.data, line.len + 1)), "failing %zu loses %.*s",
                  allocations.failing, SPAN_ARG(line));
        }
    }
}

static void an_apply_has_every_guard_or_is_refused(void **state)
{
    fail_each(list_write_guarded);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_apply_has_every_guard_or_is_refused),
    };

    return cmocka_run_group_tests(tests, make_workspace, remove_workspace);
}
