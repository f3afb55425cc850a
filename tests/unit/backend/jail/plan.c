/* A jail's plan for a workspace with things to guard, failing the Nth allocation for every N. */
#include "backend/jail/plan.h"
#include "backend/backend.h"
#include "base/fd.h"
#include "base/tree.h"
#include "scarce.h"
#include "unit.h"

static char workspace[] = "/tmp/hushbox-plan-XXXXXX";

static int make_workspace(void **state)
{
    AUTO_CLOSE int fd = mkdtemp(workspace) ? open(workspace, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;

    return mkdirat(fd, ".git", 0755) || mkdirat(fd, ".git/hooks", 0755) || mkdirat(fd, "deep", 0755) ||
           file_replace(fd, ".git/config", SPAN("[remote \"a\"]\nurl = https://me:made-up@git.test/a\n"), 0644) ||
           file_replace(fd, ".npmrc", SPAN("//npm.test/:_authToken=made-up\n"), 0644) ||
           file_replace(fd, "deep/.env", SPAN("KEY=made-up\n"), 0644);
}

static int remove_workspace(void **state)
{
    return tree_remove(AT_FDCWD, workspace);
}

/* The name of a guard that the plan lacks, or NULL. */
static const char *find_gap(const struct layout *layout)
{
    static const struct {
        const char *name;
        enum guard_kind kind;
    } wanted[] = {
        { "deep/.env", GUARD_REPLACE },
        { ".npmrc", GUARD_REPLACE },
        { ".git/config", GUARD_REPLACE },
        { ".git/hooks", GUARD_READ_ONLY },
    };

    for (size_t i = 0; i < COUNT(wanted); i++) {
        bool is_there = false;

        for (const struct layout_guard *guard = layout->guards; guard < layout->guards + layout->guard_count; guard++)
            is_there |= guard->kind == wanted[i].kind && span_ends(span_of(guard->path), wanted[i].name);
        if (!is_there)
            return wanted[i].name;
    }
    return NULL;
}

static void a_plan_has_every_guard_or_fails(void **state)
{
    struct spec spec = { .storage.has_root = true };
    size_t total = 0;

    span_copy(span_of(workspace), spec.workspace, sizeof(spec.workspace));
    for (allocations.failing = 0; allocations.failing <= total; allocations.failing++) {
        struct guest guest;
        AUTO(plan_free) struct plan plan = { &guest, &spec };

        guest_init(&guest, &spec);
        allocations.count = 0;
        allocations.is_armed = true;
        int r = plan_make(&plan, NULL);
        allocations.is_armed = false;
        total = MAX(total, allocations.count);
        guest_free(&guest);
        check(r < 0 ? allocations.failing : !find_gap(&plan.layout), "allocation %zu", allocations.failing);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(a_plan_has_every_guard_or_fails) };

    return cmocka_run_group_tests(tests, make_workspace, remove_workspace);
}
