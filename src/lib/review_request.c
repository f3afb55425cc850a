#include "lib/review_request.h"

#include "base/path.h"
#include "store/guest_writable.h"

/* Joins by the text alone, since the guest may have a folder where the host has a link. */
static bool join_plainly(char *out, const char *base, const char *path)
{
    char folder[PATH_MAX];

    span_copy(span_of(path[0] == '/' ? "/" : base), out, PATH_MAX);
    FOR_EACH_PART (part, span_of(path), '/') {
        memcpy(folder, out, strlen(out) + 1);
        if (span_is(part, ".."))
            path_up(out);
        else if (part.len && !path_join(out, folder, part))
            return false;
    }
    return true;
}

/* A relative path starts from the current folder if that is in the workspace, and otherwise from the workspace. */
static int add_path(const struct spec *spec, const char *workspace, const char *given, struct strv *out,
                    struct error *error)
{
    AUTO_FREE char *here = realpath(span_of(spec_caller(spec, "PWD")).data, NULL);
    bool is_here = here && (!workspace[0] || path_within(here, workspace));
    char path[PATH_MAX], parent[PATH_MAX], real[PATH_MAX], whole[PATH_MAX];

    if (!given[0] || !join_plainly(path, is_here ? here : workspace[0] ? workspace : "/", given))
        return error_refuse(error, "a path is empty or too long");
    /* The links that lead to a shared folder are the user's own. */
    if (!(workspace[0] && path_within(path, workspace)) && path_parent(parent, path)) {
        int r = path_walk(parent, real, NULL, NULL);

        if ((r == 0 || r == -ENOENT) && path_join(whole, real, span_of(path_base(path))))
            memcpy(path, whole, strlen(whole) + 1);
    }
    return strv_add(out, span_of(path)) < 0 ? error_memory(error) : 0;
}

int review_request_resolve(const struct spec *spec, const char *workspace, const char *const *paths, struct strv *out,
                           struct error *error)
{
    int r = 0;

    for (size_t i = 0; paths && paths[i] && r == 0; i++)
        r = add_path(spec, workspace, paths[i], out, error);
    return r;
}

int review_request_run(const struct review_request *request, const struct hushbox_spec *caller,
                       const struct work_place *place, struct error *error)
{
    AUTO_TREE_RESULT struct tree_result result = { 0 };
    AUTO_STRV struct strv paths = { 0 };
    struct tree_task task = place->task;
    int r;

    if (place->workspace_failure && request->type != TREE_DISCARD)
        return error_set(error, -place->workspace_failure, "open the workspace %s", place->workspace);
    r = review_request_resolve(&caller->spec, place->workspace, request->paths, &paths, error);
    if (r == 0 && request->type == TREE_APPLY && task.changes_fd >= 0)
        r = guest_writable_record_folder(&caller->spec, place->workspace, error);
    if (r < 0)
        return r;
    task.type = request->type;
    task.flags |= request->flags;
    task.paths = paths;
    task.output_fd = request->out_fd;
    r = tree_call(&task, &result, error);
    for (size_t i = 0; i < result.warnings.count; i++)
        handle_notify(caller, HUSHBOX_EVENT_WARNING, "%s", result.warnings.items[i]);
    for (size_t i = 0; i < result.notices.count; i++)
        handle_notify(caller, HUSHBOX_EVENT_NOTICE, "%s", result.notices.items[i]);
    return r;
}

void review_request_note(const struct work_place *place, const struct run_record *record)
{
    AUTO_TREE_RESULT struct tree_result result = { 0 };

    if (record->fd >= 0 && !(place->task.flags & REVIEW_RUNNING) && unsaved_work_find(place, &result, NULL) == 0)
        run_record_note_work(record, buf_string(&result.digest));
}
