#include "workspace/review/held_line.h"

#include "base/path.h"
#include "store/held_folders.h"
#include "store/unsaved_work.h"
#include "workspace/record/git_past.h"
#include "workspace/review/path_list.h"

struct waiting_search {
    const char *workspace;
    struct strv paths;
    struct run_record latest;
    size_t run_count;
};

/* A record that cannot be read is left for the commands to complain of. */
static int add_waiting(void *context, struct run_record *record)
{
    struct waiting_search *search = context;
    size_t count = search->paths.count;

    held_folders_list_files(record->fd, &search->paths);
    if (search->paths.count == count)
        return 0;
    if (search->run_count++ == 0 || record->started_ns > search->latest.started_ns) {
        run_record_close(&search->latest);
        search->latest = *record;
        *record = RUN_RECORD_INIT;
    }
    return 0;
}

void held_line_start(struct held_line *state, struct buf *out)
{
    struct waiting_search search = { state->record->workspace, .latest = RUN_RECORD_INIT };
    AUTO_PATH_LIST struct path_list names = { 0 };

    if (state->record->fd < 0)
        return;
    held_line_is_due(state);
    run_record_visit_waiting(state->record, add_waiting, &search);
    strv_sort(&search.paths);
    for (size_t i = 0; i < search.paths.count; i++) {
        const char *path = search.paths.items[i];

        if (i == 0 || strcmp(path, search.paths.items[i - 1]) != 0)
            path_list_add(&names, search.workspace[0] && path_within(path, search.workspace)
                                      ? path_below(path, search.workspace)
                                      : path);
    }
    if (search.run_count == 1)
        buf_printf(out, "an earlier run still holds %s; see 'hushbox diff %s', then apply or discard",
                   path_list_end(&names), run_record_label(&search.latest));
    else if (search.run_count)
        buf_printf(out, "%zu earlier runs still hold %s; see the latest with 'hushbox diff %s', then apply or discard",
                   search.run_count, path_list_end(&names), run_record_label(&search.latest));
    strv_free(&search.paths);
    run_record_close(&search.latest);
}

bool held_line_is_due(struct held_line *state)
{
    AUTO_STRV struct strv paths = { 0 };
    bool is_due = false;

    if (state->record->fd < 0 || held_folders_list_files(state->record->fd, &paths) < 0)
        return false;
    strv_sort(&paths);
    for (size_t i = 0; i < paths.count && !is_due; i++)
        is_due = !strv_sorted_has(&state->seen, paths.items[i]);
    strv_free(&state->seen);
    state->seen = paths;
    paths = (struct strv){ 0 };
    return is_due;
}

static bool may_have_used_git(const struct run_record *record)
{
    AUTO_GIT_PAST struct git_past past = { 0 };

    return git_past_read(record->fd, &past) < 0 || past.changed.count;
}

bool held_line_may_have_text(const struct held_line *state)
{
    const struct run_record *record = state->record;

    return record->fd >= 0 &&
           ((record->is_layered && !record->name[0]) || faccessat(record->fd, RUN_RECORD_HELD, F_OK, 0) == 0 ||
            errno != ENOENT || may_have_used_git(record));
}

void held_line_make(const struct held_line *state, bool has_ended, struct buf *out)
{
    AUTO_WORK_PLACE struct work_place place = WORK_PLACE_INIT;
    AUTO_TREE_RESULT struct tree_result result = { 0 };
    const struct run_record *record = state->record;
    bool is_named = record->name[0];
    struct error why;

    if (record->fd < 0)
        return;

    /* Whoever has named a :cow sandbox knows where its changes are, and need not wait for them to be compared. */
    int r = work_place_of_record(&place, state->spec, record, has_ended && !is_named, &why);
    place.task.flags = (has_ended ? 0 : REVIEW_RUNNING) | (may_have_used_git(record) ? REVIEW_NOTES_GIT : 0) |
                       (state->is_removed ? 0 : REVIEW_NAMES_HELD);
    if (r < 0 || (r = unsaved_work_find(&place, &result, &why)) < 0) {
        buf_printf(out, "this run may have changes that wait, see 'hushbox diff %s': %s", run_record_label(record),
                   why.message);
        return;
    }
    if (has_ended)
        run_record_note_work(record, buf_string(&result.digest));

    const char *space = is_named || !has_ended ? " " : "", *label = space[0] ? run_record_label(record) : "";
    if (buf_len(&result.held) && !state->is_removed)
        buf_printf(
            out, "held for your review: %s; see 'hushbox diff%s%s', then 'hushbox apply%s%s' or 'hushbox discard%s%s'",
            buf_string(&result.held), space, label, space, label, space, label);
    else if (buf_len(&result.digest) && !state->is_removed)
        buf_add_string(out, "the changes to the :cow workspace are kept; see 'hushbox diff', then 'hushbox apply' or "
                            "'hushbox discard'");
    for (size_t i = 0; i < result.warnings.count; i++)
        buf_printf(out, "%s%s", buf_len(out) ? "; " : "", result.warnings.items[i]);
}

void held_line_free(struct held_line *state)
{
    strv_free(&state->seen);
}
