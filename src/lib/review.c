/* The library's calls for `diff`, `apply` and `discard`, and which run they mean. */
#include "lib/changes.h"

#define DIFF_FLAGS (HUSHBOX_JSON | HUSHBOX_BRIEF)
#define APPLY_FLAGS (HUSHBOX_JSON | HUSHBOX_FORCE)

/* -ENOENT with `is_missing` if no sandbox has that name. */
static int review_sandbox(const struct hushbox_spec *caller, const char *name, const struct review_request *request,
                          bool *is_missing, struct error *error)
{
    AUTO(sandbox_drop) struct hushbox_sandbox *sandbox = NULL;
    int r = hushbox_sandbox_open(name, &sandbox, (struct hushbox_error *)error);

    *is_missing = r == -ENOENT;
    if (r < 0)
        return r;
    sandbox->caller->listener = caller->listener;
    return changes_review(sandbox, request, error);
}

static int review_record(const struct hushbox_spec *caller, const struct run_record *record,
                         const struct review_request *request, struct error *error)
{
    AUTO_WORK_PLACE struct work_place place = WORK_PLACE_INIT;
    int r;

    if (run_record_has_sandbox(record))
        return review_sandbox(caller, record->name, request, &(bool){ 0 }, error);
    if ((r = work_place_of_record(&place, &caller->spec, record, true, error)) < 0 ||
        (r = review_request_run(request, caller, &place, error)) < 0)
        return r;
    /* The host may have come to have the same files, which even a diff finds out. */
    if (request->type != TREE_DIFF || !record->is_layered)
        review_request_note(&place, record);
    return 0;
}

static int report_nothing(const struct review_request *request, struct error *error)
{
    int r = request->flags & HUSHBOX_JSON ? fd_write_all(request->out_fd, SPAN("[]\n")) : 0;

    return r < 0 ? error_set(error, r, "write the list of changes") : 0;
}

/* A run in which nothing waits may still have committed a control file. */
static int tell_of_commits(const struct hushbox_spec *caller, const struct run_record *record, struct error *error)
{
    AUTO_WORK_PLACE struct work_place place = WORK_PLACE_INIT;
    int r = work_place_of_record(&place, &caller->spec, record, false, error);

    return r < 0 ? r
                 : review_request_run(&(struct review_request){ TREE_FIND_WORK, REVIEW_NOTES_GIT, NULL, -1 }, caller,
                                      &place, error);
}

/*
 * Where the latest run has left nothing, a diff goes on to the latest that has. The other two commands follow it there
 * only after a diff, so that repeating one does not write or drop what the user has not looked at.
 */
static int review_latest(const struct hushbox_spec *caller, struct review_request request, struct error *error)
{
    AUTO_RUN_RECORD struct run_record latest = RUN_RECORD_INIT;
    AUTO_RUN_RECORD struct run_record earlier = RUN_RECORD_INIT;
    int r = run_record_find(&caller->spec, NULL, RUN_ANY, &latest, error);

    if (r == 0 && (run_record_has_work(&latest) || (latest.is_layered && run_record_has_sandbox(&latest))))
        return review_record(caller, &latest, &request, error);
    if (r == 0 && request.type == TREE_DIFF && run_record_has_changes(&latest) &&
        (r = tell_of_commits(caller, &latest, error)) < 0)
        return r;
    if (r < 0 || (r = run_record_find(&caller->spec, NULL, RUN_WITH_WORK, &earlier, error)) < 0) {
        if (r == -ENOENT)
            handle_notify(caller, HUSHBOX_EVENT_NOTICE, "no run in this folder has changes that wait");
        return r == -ENOENT ? report_nothing(&request, error) : r;
    }
    if (request.type == TREE_DIFF)
        handle_notify(caller, HUSHBOX_EVENT_NOTICE, "the latest run here has no changes; these are of the run %s",
                      run_record_label(&earlier));
    request.flags |= REVIEW_IF_SHOWN;
    return review_record(caller, &earlier, &request, error);
}

static int review_run(const struct hushbox_spec *spec, const char *name, struct review_request request,
                      struct error *error)
{
    AUTO_HANDLE struct hushbox_spec *caller = NULL;
    AUTO_RUN_RECORD struct run_record record = RUN_RECORD_INIT;
    bool is_missing;
    int r = handle_new(&caller, error);

    if (r < 0)
        return r;
    if (spec)
        caller->listener = spec->listener;
    if (!name)
        return review_latest(caller, request, error);
    if ((r = review_sandbox(caller, name, &request, &is_missing, error)) == 0 || !is_missing)
        return r;

    /* The message that no sandbox has the name says more than one about records. */
    struct error why;
    if ((r = run_record_find(&caller->spec, name, RUN_ANY, &record, &why)) < 0)
        return r == -ENOENT ? r : error_report(error, r, "%s", why.message);
    if (strcmp(record.id, name) != 0 && !run_record_has_work(&record))
        return -ENOENT;
    return review_record(caller, &record, &request, error);
}

int hushbox_diff(const struct hushbox_spec *spec, const char *name, const char *const *paths, unsigned flags,
                 int out_fd, struct hushbox_error *error)
{
    return review_run(spec, name, (struct review_request){ TREE_DIFF, flags & DIFF_FLAGS, paths, out_fd },
                      inner(error));
}

int hushbox_apply(const struct hushbox_spec *spec, const char *name, const char *const *paths, unsigned flags,
                  int out_fd, struct hushbox_error *error)
{
    return review_run(spec, name, (struct review_request){ TREE_APPLY, flags & APPLY_FLAGS, paths, out_fd },
                      inner(error));
}

int hushbox_discard(const struct hushbox_spec *spec, const char *name, const char *const *paths,
                    struct hushbox_error *error)
{
    return review_run(spec, name, (struct review_request){ TREE_DISCARD, 0, paths, -1 }, inner(error));
}

int hushbox_sandbox_diff(struct hushbox_sandbox *sandbox, unsigned flags, int out_fd, struct hushbox_error *error)
{
    return changes_review(sandbox, &(struct review_request){ TREE_DIFF, flags & DIFF_FLAGS, NULL, out_fd },
                          inner(error));
}

int hushbox_sandbox_apply(struct hushbox_sandbox *sandbox, unsigned flags, int out_fd, struct hushbox_error *error)
{
    return changes_review(sandbox, &(struct review_request){ TREE_APPLY, flags & APPLY_FLAGS, NULL, out_fd },
                          inner(error));
}
