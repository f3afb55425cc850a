/* A jail's plan for shares with things to keep from the guest, failing the Nth allocation for every N. */
#include "backend/jail/plan.h"
#include "backend/backend.h"
#include "base/fd.h"
#include "base/tree.h"
#include "scarce.h"
#include "unit.h"

static char top[] = "/tmp/hushbox-plan-XXXXXX";

static int make_workspace(void **state)
{
    AUTO_CLOSE int fd = mkdtemp(top) ? open(top, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;

    return mkdirat(fd, "work", 0755) || mkdirat(fd, "direct", 0755) || mkdirat(fd, "direct/state", 0755) ||
           file_replace(fd, "work/token", SPAN("made-up"), 0644) || file_replace(fd, "work/notes", SPAN(""), 0644) ||
           file_replace(fd, "work/config", SPAN(""), 0644) || symlinkat("config", fd, "work/link");
}

static int remove_workspace(void **state)
{
    return tree_remove(AT_FDCWD, top);
}

static bool has(const struct strv *paths, const char *name)
{
    char path[PATH_MAX];

    return path_join(path, top, span_of(name)) && strv_has(paths, path);
}

static bool is_whole(const struct plan *plan)
{
    const struct path_rules *rules = &plan->guest->rules;
    bool hides_state = false;

    FOR_EACH (const struct layout_guard, guard, plan->layout.guards, plan->layout.guard_count) {
        hides_state |= guard->kind == GUARD_REPLACE && strcmp(guard->path, "/direct/state") == 0;
        if (path_within(guard->path, plan->workspace))
            return false;
    }
    return hides_state && rules->share_count == 1 && strcmp(rules->shares[0].path, plan->workspace) == 0 &&
           rules->source_count == 1 && span_ends(span_of(rules->sources[0].path), "/work/token") &&
           has(&rules->hidden, "work/notes") && has(&rules->controls, "work/config") &&
           has(&rules->controls, "work/link");
}

static void a_plan_has_every_rule_and_guard_or_fails(void **state)
{
    static const struct {
        enum option_id id;
        const char *value;
    } options[] = {
        { OPTION_WORKSPACE, "work" },      { OPTION_VOLUME, "./direct:/direct:direct" },
        { OPTION_HIDE, "work/notes" },     { OPTION_CONFIG, "work/link" },
        { OPTION_SECRET, "KEY@api.test" }, { OPTION_SECRET_FROM, "KEY=file:work/token" },
    };
    AUTO_SPEC struct spec spec = { .storage.has_root = true };
    size_t total = 0;

    strv_printf(&spec.caller, "HUSHBOX_HOME=%s/direct/state", top);
    for (size_t i = 0; i < COUNT(options); i++)
        assert_int_equal(spec_set(&spec, options[i].id, span_of(options[i].value), top, NULL), 0);
    assert_int_equal(spec_compile(&spec, NULL), 0);
    for (allocations.failing = 0; allocations.failing <= total; allocations.failing++) {
        struct guest guest;
        AUTO(plan_free) struct plan plan = { &guest, &spec };

        guest_init(&guest, &spec);
        allocations.count = 0;
        allocations.is_armed = true;
        int r = plan_make(&plan, NULL);
        allocations.is_armed = false;
        total = MAX(total, allocations.count);
        check(r < 0 ? allocations.failing : is_whole(&plan), "allocation %zu", allocations.failing);
        guest_free(&guest);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(a_plan_has_every_rule_and_guard_or_fails) };

    return cmocka_run_group_tests(tests, make_workspace, remove_workspace);
}
