/* The library's call for `undo`, and which run it means. */
#include "lib/review_request.h"
#include "lib/sandbox.h"
#include "store/run_record.h"

struct earlier_search {
    const struct run_record *later;
    uint64_t started_ns;
    char label[SPEC_NAME_MAX_BYTES + 1];
};

static int keep_earlier(void *context, struct run_record *record)
{
    struct earlier_search *search = context;

    if (record->started_ns < search->later->started_ns && record->started_ns > search->started_ns &&
        strcmp(record->workspace, search->later->workspace) == 0 &&
        (record->workspace[0] || strcmp(record->folder, search->later->folder) == 0) &&
        run_record_has_changes(record)) {
        search->started_ns = record->started_ns;
        span_copy(span_of(run_record_label(record)), search->label, sizeof(search->label));
    }
    return 0;
}

/* Repeating the command goes no further back by itself, since it is also how one that was cut short is finished. */
static void tell_nothing_done(const struct hushbox_spec *caller, const struct run_record *record, bool has_paths,
                              bool has_warned)
{
    struct earlier_search search = { record };
    const char *where = has_paths ? " at those paths" : "";

    run_record_visit_all(&caller->spec, keep_earlier, &search);
    /* A warning has said what could not be undone, which is not nothing. */
    if (has_warned && search.label[0])
        handle_notify(caller, HUSHBOX_EVENT_NOTICE, "for the run before this one: 'hushbox undo %s'", search.label);
    else if (search.label[0])
        handle_notify(caller, HUSHBOX_EVENT_NOTICE,
                      "the run %s has nothing to undo%s; for the run before it: 'hushbox undo %s'",
                      run_record_label(record), where, search.label);
    else if (!has_warned)
        handle_notify(caller, HUSHBOX_EVENT_NOTICE, "the run %s has nothing to undo%s", run_record_label(record),
                      where);
}

/* The held deletions that have gone may have been all the run's work. A sandbox's is looked at whenever it matters. */
static void note_work(const struct hushbox_spec *caller, const struct run_record *record)
{
    AUTO_WORK_PLACE struct work_place place = WORK_PLACE_INIT;

    if (!record->is_layered && !run_record_has_sandbox(record) && run_record_has_work(record) &&
        work_place_of_record(&place, &caller->spec, record, false, NULL) == 0)
        review_request_note(&place, record);
}

static int undo_record(const struct hushbox_spec *caller, const struct run_record *record, const char *const *paths,
                       unsigned flags, int out_fd, struct error *error)
{
    AUTO_TREE_RESULT struct tree_result result = { 0 };
    AUTO_STRV struct strv real = { 0 };
    int r = review_request_resolve(&caller->spec, record->workspace, paths, &real, error);
    const struct tree_task task = { TREE_UNDO,
                                    spec_caller(&caller->spec, "USER"),
                                    .flags = flags & HUSHBOX_JSON,
                                    .caller = caller->spec.caller,
                                    .workspace = record->path,
                                    .paths = real,
                                    .output_fd = out_fd };

    if (r < 0 || (r = tree_call(&task, &result, error)) < 0)
        return r;
    if (buf_len(&result.due))
        note_work(caller, record);
    for (size_t i = 0; i < result.warnings.count; i++)
        handle_notify(caller, HUSHBOX_EVENT_WARNING, "%s", result.warnings.items[i]);
    for (size_t i = 0; i < result.notices.count; i++)
        handle_notify(caller, HUSHBOX_EVENT_NOTICE, "%s", result.notices.items[i]);
    if (buf_len(&result.stranded))
        return error_report(error, -ENODATA, "%s", buf_string(&result.stranded));
    if (!buf_len(&result.due))
        tell_nothing_done(caller, record, real.count, result.warnings.count);
    return 0;
}

/* One that an earlier version made has no record until it starts. */
static bool is_sandbox(const char *name)
{
    AUTO(sandbox_drop) struct hushbox_sandbox *sandbox = NULL;

    return hushbox_sandbox_open(name, &sandbox, NULL) == 0;
}

int hushbox_undo(const struct hushbox_spec *spec, const char *name, const char *const *paths, unsigned flags,
                 int out_fd, struct hushbox_error *error)
{
    AUTO_HANDLE struct hushbox_spec *caller = NULL;
    AUTO_RUN_RECORD struct run_record record = RUN_RECORD_INIT;
    int r = handle_new(&caller, inner(error));

    if (r < 0)
        return r;
    if (spec)
        caller->listener = spec->listener;
    if ((r = run_record_find(&caller->spec, name, RUN_WITH_CHANGES, &record, inner(error))) == 0)
        return undo_record(caller, &record, paths, flags, out_fd, inner(error));
    if (r != -ENOENT || (name && !is_sandbox(name)))
        return r;
    handle_notify(caller, HUSHBOX_EVENT_NOTICE, "%s changes on record",
                  name ? "the sandbox has no" : "no run in this folder has");
    r = flags & HUSHBOX_JSON ? fd_write_all(out_fd, SPAN("[]\n")) : 0;
    return r < 0 ? error_set(inner(error), r, "write the list of what was undone") : 0;
}
