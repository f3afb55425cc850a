#include "workspace/record/undo_command.h"

#include "base/fd.h"
#include "base/json_writer.h"
#include "base/text.h"
#include "base/tree.h"
#include "hushbox.h"
#include "store/folder.h"
#include "store/held_folders.h"
#include "workspace/record/undo.h"
#include "workspace/review/layer_edit.h"
#include "workspace/review/path_list.h"

static const char *const deed_names[] = {
    [UNDO_RESTORED] = "restored", [UNDO_REMOVED] = "removed", [UNDO_MOVED] = "moved",
    [UNDO_LEFT] = "left",         [UNDO_REBUILT] = "unsaved", [UNDO_LOST] = "lost",
};

static const char *shown_path(const struct run_record *record, const char *path)
{
    const char *below =
        record->workspace[0] && path_within(path, record->workspace) ? path_below(path, record->workspace) : path;

    return below[0] ? below : ".";
}

static void write_json(const struct run_record *record, const struct undo_result *result, struct buf *out)
{
    struct json_writer json = { out, .breaks_lines = true };

    json_begin_array(&json, NULL);
    FOR_EACH (const struct undo_outcome, outcome, result->outcomes, result->count) {
        json_begin_object(&json, NULL);
        json_add_string(&json, "path", shown_path(record, outcome->path));
        json_add_string(&json, "result", deed_names[outcome->deed]);
        json_add_bool(&json, "folder", outcome->is_folder);
        if (outcome->from)
            json_add_string(&json, "from", shown_path(record, outcome->from));
        if (outcome->why)
            json_add_string(&json, "reason", outcome->why);
        if (outcome->saved)
            json_add_string(&json, "saved", outcome->saved);
        json_end(&json);
    }
    json_end(&json);
}

static bool is_done(const struct undo_outcome *outcome)
{
    return outcome->deed == UNDO_RESTORED || outcome->deed == UNDO_REMOVED || outcome->deed == UNDO_MOVED;
}

/*
 * The folder whose line stands for this outcome and those below it: a repository's own, or one that was restored or
 * removed. Empty for none.
 */
static struct span fold_of(const struct undo_outcome *outcome, const char *path)
{
    const char *git = span_starts(span_of(path), ".git/") ? path : strstr(path, "/.git/");

    if (git && is_done(outcome))
        return span_make(path, (size_t)(strchr(git + 1, '/') - path));
    return outcome->is_folder && is_done(outcome) && outcome->deed != UNDO_MOVED && strcmp(path, ".") != 0
               ? span_of(path)
               : SPAN("");
}

static void write_line(const struct run_record *record, const struct undo_outcome *outcome, struct buf *out)
{
    buf_printf(out, "%-8s ", deed_names[outcome->deed]);
    if (outcome->from) {
        text_add_plain(out, span_of(shown_path(record, outcome->from)));
        buf_add_string(out, " -> ");
    }
    text_add_plain(out, span_of(shown_path(record, outcome->path)));
    buf_add_string(out, outcome->is_folder ? "/" : "");
    if (outcome->why)
        buf_printf(out, ": %s", outcome->why);
    if (outcome->saved) {
        buf_add_string(out, "; the version from before is ");
        text_add_plain(out, span_of(outcome->saved));
    }
    buf_add_char(out, '\n');
}

static bool is_below(const char *path, struct span folder)
{
    return folder.len && strncmp(path, folder.data, folder.len) == 0 && path[folder.len] == '/';
}

static void write_lines(const struct run_record *record, const struct undo_result *result, struct buf *out)
{
    struct span fold = SPAN("");

    for (size_t i = 0; i < result->count; i++) {
        const struct undo_outcome *outcome = &result->outcomes[i];
        const char *path = shown_path(record, outcome->path);
        size_t files = 0;

        if (is_done(outcome) && is_below(path, fold))
            continue;
        if (!fold_of(outcome, path).len) {
            write_line(record, outcome, out);
            continue;
        }
        fold = fold_of(outcome, path);
        for (size_t k = i;
             k < result->count && (k == i || is_below(shown_path(record, result->outcomes[k].path), fold)); k++)
            files += is_done(&result->outcomes[k]) && !result->outcomes[k].is_folder;
        buf_printf(out, "%-8s ", deed_names[path[fold.len] ? UNDO_RESTORED : outcome->deed]);
        text_add_plain(out, fold);
        buf_add_char(out, '/');
        if (files)
            buf_printf(out, " (%zu file%s)", files, files == 1 ? "" : "s");
        buf_add_char(out, '\n');
    }
}

static size_t list_paths(const struct run_record *record, const struct undo_result *result, enum undo_deed deed,
                         struct path_list *out)
{
    FOR_EACH (const struct undo_outcome, outcome, result->outcomes, result->count)
        if (outcome->deed == deed)
            path_list_add(out, shown_path(record, outcome->path));
    return out->count;
}

static int undelete_in(const struct run_record *record, const char *folder, const struct undo_result *result)
{
    AUTO_CLOSE int fd = held_folders_open(record->fd, folder, false);
    AUTO_CLOSE int tree_fd = fd < 0 ? fd : tree_open_folder(fd, FOLDER_CHANGES);
    const struct layer_edit edit = { tree_fd, -1, -1 };
    int r = MIN(tree_fd, 0);

    for (size_t i = 0; i < result->count && r == 0; i++) {
        const struct undo_outcome *outcome = &result->outcomes[i];

        if (is_done(outcome) && outcome->deed != UNDO_REMOVED && path_within(outcome->path, folder))
            r = layer_edit_undelete(&edit, path_below(outcome->path, folder));
    }
    return tree_fd == -ENOENT ? 0 : r;
}

/* The held deletion of what is back, or of a folder around it, is no work, and would conflict with each such file. */
static int drop_held_deletions(const struct run_record *record, const struct undo_result *result)
{
    AUTO_STRV struct strv folders = { 0 };
    int r = run_record_is_running(record) ? 0 : held_folders_list(record->fd, &folders);

    for (size_t i = 0; i < folders.count && r == 0; i++)
        r = undelete_in(record, folders.items[i], result);
    return r;
}

/* They never reached the host, and are dropped only when the user asks for that. */
static void tell_of_held(const struct run_record *record, struct strv *notices)
{
    AUTO_PATH_LIST struct path_list names = { 0 };
    AUTO_STRV struct strv paths = { 0 };

    if (!run_record_has_work(record) || held_folders_list_files(record->fd, &paths) < 0)
        return;
    strv_sort(&paths);
    for (size_t i = 0; i < paths.count; i++)
        path_list_add(&names, shown_path(record, paths.items[i]));
    if (names.count)
        strv_printf(notices, "the run's changes to %s are still held; 'hushbox discard %s' drops them",
                    path_list_end(&names), run_record_label(record));
}

static void sum_up(const struct run_record *record, const struct undo_result *result, struct tree_result *out)
{
    AUTO_PATH_LIST struct path_list left = { 0 };
    AUTO_PATH_LIST struct path_list rebuilt = { 0 };
    AUTO_PATH_LIST struct path_list lost = { 0 };

    FOR_EACH (const struct undo_outcome, outcome, result->outcomes, result->count)
        if (is_done(outcome) && !buf_len(&out->due))
            buf_add_string(&out->due, outcome->path);
    if (result->kept)
        strv_printf(&out->notices, "what was taken away is kept in %s, until the record expires", result->kept);
    if (list_paths(record, result, UNDO_LEFT, &left))
        strv_printf(&out->warnings, "left as the host has them: %s", path_list_end(&left));
    if (list_paths(record, result, UNDO_REBUILT, &rebuilt))
        strv_printf(&out->warnings, "not saved, as tools rebuild them, so install or build again: %s",
                    path_list_end(&rebuilt));
    if (list_paths(record, result, UNDO_LOST, &lost))
        buf_printf(&out->stranded, "could not restore: %s", path_list_end(&lost));
    if (result->has_gaps)
        buf_printf(&out->stranded, "%ssome of the run's changes are not in its record, which could not be written",
                   lost.count ? "; and " : "");
}

int undo_command_run(struct tree_request *request, struct error *error)
{
    AUTO_RUN_RECORD struct run_record record = RUN_RECORD_INIT;
    AUTO_UNDO_RESULT struct undo_result result = { 0 };
    AUTO_BUF struct buf text = { 0 };
    const struct tree_task *task = &request->task;
    const struct undo_request undo = { &record, &task->paths, &task->caller, .sets_owners = geteuid() == 0 };
    char records[PATH_MAX];
    int r =
        path_parent(records, task->workspace) ? run_record_open(records, path_base(task->workspace), &record) : -EPROTO;

    if (r < 0)
        return error_set(error, r, "open the record %s", task->workspace);
    if ((r = tree_reach_workspace(request, error)) < 0 || (r = undo_run(&undo, &result, error)) < 0)
        return r;
    (task->flags & HUSHBOX_JSON ? write_json : write_lines)(&record, &result, &text);
    sum_up(&record, &result, &request->result);
    if ((r = drop_held_deletions(&record, &result)) < 0)
        strv_printf(&request->result.warnings, "cannot drop the held deletions of what is back: %s; discard them",
                    strerror(-r));
    if (!task->paths.count)
        tell_of_held(&record, &request->result.notices);
    if (text.failed)
        return error_memory(error);
    /* The files are back whether or not anyone reads the list. */
    r = fd_write_all(task->output_fd, buf_span(&text));
    return r < 0 && r != -EPIPE ? error_set(error, r, "write the list of what was undone") : 0;
}
