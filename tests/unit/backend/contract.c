/* What backend/backend.h and backend/keeper.h ask of every backend in backend/list.h. No guest is started. */
#include "backend/keeper.h"
#include "base/fd.h"
#include "unit.h"

#define FOR_EACH_BACKEND(each) \
    const struct backend *each; \
    for (size_t index = 0; ((each) = backend_at(index)); index++)

static void each_is_named_for_its_folder(void **state)
{
#define NAME(name) #name,
    static const char *const folders[] = { BACKENDS(NAME, NAME) };

    for (size_t i = 0; i < COUNT(folders); i++)
        assert_string_equal(backend_at(i)->name, folders[i]);
    assert_null(backend_at(COUNT(folders)));
    assert_ptr_equal(backend_of_spec(&(struct spec){ 0 }), backend_at(0));
}

static void each_has_the_functions_that_the_keeper_always_calls(void **state)
{
    FOR_EACH_BACKEND(backend)
    {
        const struct backend_keeper *keeper = backend_keeper_of(backend);

        check(keeper->plan && keeper->describe && keeper->start && keeper->shows && keeper->memory_kills &&
                  keeper->destroy,
              "%s", backend->name);
        check(index == 0 || keeper != backend_keeper_of(backend_at(0)), "%s", backend->name);
        /* Or `doctor` would say nothing of it. */
        check(keeper->check || (keeper->probe && keeper->await_start) ||
                  backend_has(backend, BACKEND_USES_REMOTE_STORE),
              "%s", backend->name);
    }
}

static void a_capability_comes_with_its_members_and_they_with_it(void **state)
{
    FOR_EACH_BACKEND(backend)
    {
        const struct {
            enum backend_capability capability;
            bool has_member;
        } rows[] = {
            { BACKEND_RUNS_REMOTELY, backend->mark },
            { BACKEND_RUNS_REMOTELY, backend->remove },
            { BACKEND_USES_REMOTE_STORE, backend->remote_name_prefix },
            { BACKEND_USES_REMOTE_STORE, backend->snapshot },
            { BACKEND_USES_REMOTE_STORE, backend->is_chosen },
            { BACKEND_PULLS_IMAGES, backend->scope },
            { BACKEND_PULLS_IMAGES, backend->copy_saved_files },
            { BACKEND_PULLS_IMAGES, backend->wording.saved_files },
            { BACKEND_NEEDS_COMMAND, backend->wording.no_command },
            { BACKEND_NEEDS_ONE_USER, backend->wording.other_user },
            { BACKEND_NEEDS_TCP, backend->wording.no_udp },
        };

        for (size_t i = 0; i < COUNT(rows); i++)
            check(backend_has(backend, rows[i].capability) == rows[i].has_member, "%s, row %zu", backend->name, i);
    }
}

static void capabilities_agree_with_each_other(void **state)
{
    FOR_EACH_BACKEND(backend)
    {
        bool has_remote_store = backend_has(backend, BACKEND_USES_REMOTE_STORE);
        bool pulls = backend_has(backend, BACKEND_PULLS_IMAGES);

        /* Any other backend has it for private copies. */
        assert_non_null(backend_keeper_of(backend)->sync);
        /* Both rest on sync(). */
        check(backend_has(backend, BACKEND_RUNS_REMOTELY) || !(has_remote_store || pulls), "%s", backend->name);
        check(!(has_remote_store && pulls), "%s", backend->name);
    }
}

static void each_is_found_by_its_name_its_scope_and_its_mark(void **state)
{
    FOR_EACH_BACKEND(backend)
    {
        char folder[] = "/tmp/hushbox-contract-XXXXXX";
        AUTO_CLOSE int fd = open(mkdtemp(folder), O_RDONLY | O_DIRECTORY | O_CLOEXEC);

        assert_ptr_equal(backend_named(backend->name), backend->is_chosen ? NULL : backend);
        assert_ptr_equal(backend_of_scope(backend->scope), backend->scope ? backend : NULL);
        assert_null(backend_of_folder(fd));
        if (backend->mark) {
            assert_int_equal(file_replace(fd, backend->mark, SPAN(""), 0600), 0);
            assert_ptr_equal(backend_of_folder(fd), backend);
            assert_int_equal(unlinkat(fd, backend->mark, 0), 0);
        }
        assert_int_equal(rmdir(folder), 0);
    }
    assert_null(backend_of_scope("home"));
}

static void saved_files_fit_only_the_backend_that_saved_them(void **state)
{
    FOR_EACH_BACKEND(saver)
    {
        for (size_t i = 0; backend_at(i); i++) {
            bool fits = saver->scope ? backend_at(i) == saver : !backend_at(i)->scope;

            check((backend_check_scope(backend_at(i), "box", saver->scope, NULL) == 0) == fits, "from %s to %s",
                  saver->name, backend_at(i)->name);
        }
    }
}

static void a_backends_option_is_refused_by_the_others(void **state)
{
    size_t count = 0;

    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        const struct backend *owner = backend_named(option_traits[id].backend);

        if (!option_traits[id].backend)
            continue;
        count++;
        check(owner && owner->wording.guest, "--%s", option_table[id].name);
        FOR_EACH_BACKEND(backend)
        {
            AUTO_SPEC struct spec spec = { 0 };
            const struct backend_keeper *keeper;

            if (backend->is_chosen)
                continue;
            strv_add(&spec.options[OPTION_BACKEND], span_of(backend->name));
            strv_add(&spec.options[id], SPAN("true"));
            check((backend_choose(&spec, &keeper, NULL) == 0) == (backend == owner), "--%s on %s",
                  option_table[id].name, backend->name);
        }
    }
    assert_true(count > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_is_named_for_its_folder),
        cmocka_unit_test(each_has_the_functions_that_the_keeper_always_calls),
        cmocka_unit_test(a_capability_comes_with_its_members_and_they_with_it),
        cmocka_unit_test(capabilities_agree_with_each_other),
        cmocka_unit_test(each_is_found_by_its_name_its_scope_and_its_mark),
        cmocka_unit_test(saved_files_fit_only_the_backend_that_saved_them),
        cmocka_unit_test(a_backends_option_is_refused_by_the_others),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
