/* The records of runs: finding them, their work, and their expiry. */
#include "store/run_record.h"
#include "base/fd.h"
#include "base/tree.h"
#include "store/run_expiry.h"
#include "unit.h"

#include <time.h>

#define SANDBOX "0123456789ab"

static char top[32], records[64];
static struct spec spec;

struct run_id {
    char text[RUN_ID_BYTES + 1];
};

static void go_to(const char *folder)
{
    char path[PATH_MAX];

    assert_true(path_join(path, top, span_of(folder)) && path_make_folders(path, 0700) == 0);
    strv_set(&spec.caller, SPAN("PWD"), span_of(path));
    memcpy(spec.workspace, path, strlen(path) + 1);
}

static int enter_scratch(void **state)
{
    snprintf(top, sizeof(top), "/tmp/hushbox-runs-XXXXXX");
    if (!mkdtemp(top) || chdir(top) < 0)
        return -1;
    snprintf(records, sizeof(records), "%s/state/" RUN_RECORDS_NAME, top);
    strv_printf(&spec.caller, "HUSHBOX_HOME=%s/state", top);
    go_to("work");
    return path_make_folders(records, 0700);
}

static int leave_scratch(void **state)
{
    spec_free(&spec);
    spec = (struct spec){ 0 };
    return chdir("/") < 0 ? -1 : tree_remove(AT_FDCWD, top);
}

static struct run_record begin(void)
{
    AUTO_STRV struct strv shares = { 0 };
    AUTO_STRV struct strv warnings = { 0 };
    struct run_record record;

    strv_add(&shares, span_of(spec.workspace));
    assert_int_equal(run_record_begin(&spec, &shares, &record, &warnings, NULL), 0);
    assert_int_equal(warnings.count, 0);
    return record;
}

/* A run that leaves `folder` in its record, unless that is NULL, with `bytes` in it. */
static struct run_id run(const char *folder, size_t bytes, const char *digest)
{
    struct run_record record = begin();
    struct run_id id;

    memcpy(id.text, record.id, sizeof(id.text));
    if (folder) {
        AUTO_BUF struct buf content = { 0 };

        mkdirat(record.fd, folder, 0700);
        add_repeated(&content, "x", bytes);

        AUTO_CLOSE int fd = tree_open_folder(record.fd, folder);
        assert_int_equal(file_replace_unflushed(fd, "file", buf_span(&content), 0600), 0);
    }
    if (digest)
        assert_int_equal(run_record_note_work(&record, digest), 0);
    run_record_end(&record);
    nanosleep(&(struct timespec){ .tv_nsec = 2000000 }, NULL);
    return id;
}

static bool exists(struct run_id id)
{
    return path_exists_in(records, id.text);
}

static void assert_finds(const char *name, enum run_wanted wanted, const char *id)
{
    AUTO_RUN_RECORD struct run_record found = RUN_RECORD_INIT;

    assert_int_equal(run_record_find(&spec, name, wanted, &found, NULL), id ? 0 : -ENOENT);
    assert_string_equal(found.id, id ? id : "");
}

static void sweep(uint64_t age_ms, size_t count, uint64_t bytes)
{
    assert_int_equal(run_expiry_sweep(records, "", (struct run_limits){ age_ms, count, bytes }, 0, NULL), 0);
}

static void give_folder(void)
{
    assert_int_equal(path_make_folders("state/" FOLDERS_NAME "/" SANDBOX, 0700), 0);
    snprintf(spec.storage.folder, sizeof(spec.storage.folder), SANDBOX);
}

static void the_latest_run_here_is_found(void **state)
{
    struct run_id changed = run(RUN_RECORD_UNDO, 0, NULL), held = run(RUN_RECORD_HELD, 0, "a");

    assert_false(exists(run(NULL, 0, NULL)));
    go_to("other");
    assert_finds(NULL, RUN_ANY, NULL);
    run(RUN_RECORD_UNDO, 0, NULL);
    assert_finds(changed.text, RUN_ANY, changed.text);
    go_to("work/below");
    assert_finds(NULL, RUN_ANY, held.text);
    assert_finds(NULL, RUN_WITH_WORK, held.text);
    assert_finds(NULL, RUN_WITH_CHANGES, changed.text);

    AUTO_RUN_RECORD struct run_record running = begin();
    assert_finds(NULL, RUN_ANY, running.id);
}

static void an_empty_record_is_used_again_unless_it_is_open(void **state)
{
    AUTO_RUN_RECORD struct run_record reader = RUN_RECORD_INIT;

    run(NULL, 0, NULL);
    assert_true(path_exists_in(records, "spare"));

    struct run_record record = begin();
    assert_false(path_exists_in(records, "spare"));
    assert_true(run_record_open(records, record.id, &reader) == 0 && run_record_is_running(&reader));
    run_record_end(&record);
    assert_false(path_exists_in(records, "spare") || path_exists_in(records, reader.id));
}

static int add_id(void *context, struct run_record *record)
{
    return strv_add(context, span_of(record->id));
}

static void the_same_work_counts_once_and_never_expires(void **state)
{
    struct run_id first = run(RUN_RECORD_HELD, 0, "a"), second = run(RUN_RECORD_HELD, 0, "a");
    struct run_id other = run(RUN_RECORD_HELD, 0, "b"), unnoted = run(RUN_RECORD_HELD, 0, NULL);
    AUTO_RUN_RECORD struct run_record running = begin();
    AUTO_RUN_RECORD struct run_record applied = RUN_RECORD_INIT;
    AUTO_STRV struct strv waiting = { 0 };

    assert_int_equal(run_record_visit_waiting(&running, add_id, &waiting), 0);
    assert_true(waiting.count == 3 && !strv_has(&waiting, first.text));
    sweep(0, 0, 0);
    assert_true(!exists(first) && exists(second) && exists(other) && exists(unnoted));
    assert_true(path_exists_in(records, running.id));
    assert_true(run_record_open(records, second.text, &applied) == 0 && run_record_note_work(&applied, "") == 0);
    sweep(0, 0, 0);
    assert_true(!exists(second) && exists(other));
}

static void records_expire_by_count_size_and_age(void **state)
{
    struct run_id ids[4];

    for (size_t i = 0; i < COUNT(ids); i++)
        ids[i] = run(RUN_RECORD_UNDO, 200 * KIB, NULL);
    sweep(100000, 3, 100 * MIB);
    assert_true(!exists(ids[0]) && exists(ids[1]));
    sweep(100000, 3, 500 * KIB);
    assert_true(!exists(ids[1]) && exists(ids[2]));
    sweep(100000, 3, 1);
    assert_true(!exists(ids[2]) && exists(ids[3]));
    sweep(0, 3, 100 * MIB);
    assert_false(exists(ids[3]));
}

static void a_named_sandbox_keeps_one_record(void **state)
{
    uint8_t salt[RUN_SALT_BYTES];

    give_folder();
    spec.storage.is_named = true;
    strv_add(&spec.options[OPTION_NAME], SPAN("box"));

    struct run_record record = begin();
    memcpy(salt, record.salt, sizeof(salt));
    run_record_end(&record);

    struct run_id id = run(RUN_RECORD_UNDO, 0, NULL);
    assert_finds("box", RUN_ANY, SANDBOX);
    sweep(0, 0, 0);
    assert_finds(NULL, RUN_WITH_CHANGES, NULL);
    record = begin();
    assert_memory_equal(record.salt, salt, sizeof(salt));
    assert_string_equal(run_record_label(&record), "box");
    assert_int_equal(tree_remove(open("state/" FOLDERS_NAME, O_RDONLY), SANDBOX), 0);
    assert_string_equal(run_record_label(&record), SANDBOX);
    run_record_end(&record);
    sweep(0, 0, 0);
    assert_false(exists(id));
}

static void an_unnamed_layer_moves_into_the_record(void **state)
{
    AUTO_RUN_RECORD struct run_record record = RUN_RECORD_INIT;

    give_folder();
    spec.workspace_mode = WORKSPACE_COW;
    assert_int_equal(path_make_folders("state/" FOLDERS_NAME "/" SANDBOX "/" FOLDER_CHANGES "/made", 0700), 0);
    assert_int_equal(path_make_folders("state/" FOLDERS_NAME "/" SANDBOX "/" FOLDER_FILES "/home", 0700), 0);
    run(NULL, 0, NULL);

    AUTO_CLOSE int folders_fd = open("state/" FOLDERS_NAME, O_RDONLY);
    assert_int_equal(run_record_release_sandbox(folders_fd, SANDBOX, "", NULL), 0);
    assert_false(path_exists_in("state/" FOLDERS_NAME, SANDBOX));
    sweep(0, 0, 0);
    assert_int_equal(run_record_find(&spec, NULL, RUN_WITH_WORK, &record, NULL), 0);

    AUTO_CLOSE int sandbox_fd = run_record_open_sandbox(&record);
    assert_int_equal(faccessat(sandbox_fd, FOLDER_CHANGES "/made", F_OK, 0), 0);
    assert_int_equal(faccessat(sandbox_fd, FOLDER_FILES, F_OK, 0), -1);
}

#define IN_SCRATCH(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_SCRATCH(an_empty_record_is_used_again_unless_it_is_open),
        IN_SCRATCH(the_latest_run_here_is_found),
        IN_SCRATCH(the_same_work_counts_once_and_never_expires),
        IN_SCRATCH(records_expire_by_count_size_and_age),
        IN_SCRATCH(a_named_sandbox_keeps_one_record),
        IN_SCRATCH(an_unnamed_layer_moves_into_the_record),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
