/* A scratch folder, which is one share, and real git to make repositories in it. */
#pragma once

#include "base/fd.h"
#include "base/path.h"
#include "base/tree.h"
#include "unit.h"
#include "workspace/paths/rules.h"

static char scratch[PATH_MAX];
static struct path_share scratch_share = { .path = scratch, .is_writable = true };
static struct path_rules scratch_rules __attribute__((unused)) = { .shares = &scratch_share, .share_count = 1 };

/* Runs a script in the scratch folder. */
PRINTF(1) static inline void shell(const char *format, ...)
{
    AUTO_FREE char *script = NULL;
    AUTO_BUF struct buf command = { 0 };
    va_list arguments;

    va_start(arguments, format);
    assert_true(vasprintf(&script, format, arguments) >= 0);
    va_end(arguments);
    buf_printf(&command, "set -e; cd %s; %s", scratch, script);
    check(system(buf_string(&command)) == 0, "%s", script); /* NOLINT(cert-env33-c) */
}

/* Lasts until the next call but one. */
static inline const char *in_scratch(const char *name)
{
    static char paths[2][PATH_MAX];
    static size_t turn;
    char *path = paths[turn++ % 2];

    assert_true(path_join(path, scratch, span_of(name)));
    return path;
}

static inline int enter_scratch(void **state)
{
    static const char *const settings[] = {
        "GIT_CONFIG_NOSYSTEM=1",   "GIT_CONFIG_GLOBAL=/dev/null",
        "GIT_AUTHOR_NAME=A",       "GIT_AUTHOR_EMAIL=a@example.test",
        "GIT_COMMITTER_NAME=A",    "EMAIL=a@example.test",
        "GIT_CONFIG_COUNT=2",      "GIT_CONFIG_KEY_0=core.fsync",
        "GIT_CONFIG_VALUE_0=none", "GIT_CONFIG_KEY_1=init.defaultBranch",
        "GIT_CONFIG_VALUE_1=main",
    };
    char made[] = "/tmp/hushbox-git-XXXXXX";

    /* A hook that runs these tests would lead git to the project's own repository. */
    unsetenv("GIT_DIR");
    unsetenv("GIT_INDEX_FILE");
    unsetenv("GIT_WORK_TREE");
    for (size_t i = 0; i < COUNT(settings); i++)
        putenv((char *)settings[i]);
    return mkdtemp(made) && realpath(made, scratch) ? 0 : -1;
}

static inline int leave_scratch(void **state)
{
    return tree_remove(AT_FDCWD, scratch);
}

#define SCRATCH_TEST(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)
