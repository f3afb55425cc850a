#include "workspace/review/git_notes.h"

#include "base/clock.h"
#include "base/path.h"
#include "workspace/git/committed.h"
#include "workspace/git/objects.h"

/* A held file that this leaves no time for is only not excused. */
#define CHECKED_OUT_MAX_MS 2000

static const char *list_paths(const char *workspace, const struct strv *paths, struct path_list *list)
{
    for (size_t i = 0; i < paths->count; i++) {
        const char *path = paths->items[i];
        bool is_below = workspace[0] && path_within(path, workspace) && strcmp(path, workspace) != 0;

        path_list_add(list, is_below ? path_below(path, workspace) : path);
    }
    return path_list_end(list);
}

static const char *name_once(const char *list, struct buf *named)
{
    if (!named)
        return list;
    if (span_is(buf_span(named), list))
        return "the same";
    buf_clear(named);
    buf_add_string(named, list);
    return list;
}

void git_notes_add_committed(const struct tree_task *task, struct buf *named, struct strv *notes)
{
    AUTO(committed_controls_free) struct committed_controls controls = { 0 };
    AUTO_GIT_PAST struct git_past past = { 0 };
    AUTO_PATH_LIST struct path_list paths = { 0 };
    AUTO_PATH_LIST struct path_list trees = { 0 };
    int r = task->record_fd < 0 ? 0 : git_past_read(task->record_fd, &past);

    if (r < 0 || (r = committed_find_controls(&task->caller, &past, &controls)) < 0)
        strv_printf(
            notes,
            "the guest's commits could not be searched for control files (%s), so read them before you check them out",
            strerror(-r));
    if (controls.paths.count)
        strv_printf(notes, "the guest committed or staged %s, which your git will check out",
                    name_once(list_paths(task->workspace, &controls.paths, &paths), named));
    if (controls.unread.count)
        strv_printf(notes,
                    "the guest's commits in %s could not all be searched for control files, so read them before you "
                    "check them out",
                    list_paths(task->workspace, &controls.unread, &trees));
}

static bool equals_head(const struct review *review, const struct change *change)
{
    AUTO_BUF struct buf bytes = { 0 };
    char path[PATH_MAX];

    if (change->place.role != ROLE_PLAIN || !path_join(path, review->folder, span_of(change->path)))
        return false;
    if (!mode_has_content(change->guest.mode) || change->guest.size > GIT_OBJECT_MAX_BYTES ||
        content_read(review->layer_fd, change->path, &change->guest, &bytes) < 0)
        return false;
    return committed_head_has(path, buf_span(&bytes));
}

void git_notes_add_checked_out(const struct review_set *set, struct buf *named, struct strv *notes)
{
    AUTO_PATH_LIST struct path_list paths = { 0 };
    uint64_t deadline_ms = clock_now_ms() + CHECKED_OUT_MAX_MS;

    FOR_EACH (const struct review, review, set->reviews, set->count)
        FOR_EACH (const struct change, change, review->changes, review->count)
            if (review->is_held && change->action != ACTION_NONE && change->omission != OMIT_UNASKED &&
                !clock_is_due(deadline_ms) && equals_head(review, change))
                path_list_add(&paths, review_show_path(review, change->path).text);
    if (!paths.count)
        return;

    const char *list = path_list_end(&paths);
    if (name_once(list, named) == list)
        strv_printf(notes, "held, but only equal to HEAD: %s", list);
    else
        strv_printf(notes, "what is held is only equal to HEAD");
}
