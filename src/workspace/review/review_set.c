#include "workspace/review/review_set.h"

#include "base/path.h"
#include "base/tree.h"
#include "hushbox.h"
#include "store/held_folders.h"
#include "store/run_record.h"

#include <stdio.h>
#include <sys/file.h>

#define LOCK_NAME "baseline.lock"

void review_set_free(struct review_set *set)
{
    while (set->count)
        review_free(&set->reviews[--set->count]);
    free(TAKE(set->reviews));
    fds_free(&set->fds);
    strv_free(&set->lost);
    fd_close(&set->lock_fd);
    fd_close(&set->state_fd);
}

/* The caller's lock would not do: the helper of a command that was killed outlives the command for a moment. */
static int lock(struct review_set *set, struct error *error)
{
    set->lock_fd = openat(set->state_fd, LOCK_NAME, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (set->lock_fd < 0 && (errno == ENOSPC || errno == EDQUOT)) {
        set->lock_fd = -errno;
        return 0;
    }
    return set->lock_fd < 0 || flock(set->lock_fd, LOCK_EX) < 0 ? error_set(error, -errno, "lock the run's changes")
                                                                : 0;
}

/* Sets `asked` and `prefix` for the shared folder `folder`. */
static int place(struct review *review, const struct tree_task *task, const char *folder)
{
    const char *shown =
        task->workspace[0] && path_within(folder, task->workspace) ? path_below(folder, task->workspace) : folder;
    AUTO_BUF struct buf prefix = { 0 };

    review->is_selective = task->paths.count;
    for (size_t i = 0; i < task->paths.count; i++) {
        const char *path = task->paths.items[i];

        if (path_within(path, folder) || path_within(folder, path))
            strv_add(&review->asked, span_of(path_within(path, folder) ? path_below(path, folder) : ""));
    }
    buf_printf(&prefix, "%s%s", shown, shown[0] && strcmp(shown, "/") != 0 ? "/" : "");
    review->prefix = buf_take_string(&prefix);
    review->folder = strdup(folder);
    return review->prefix && review->folder && !review->asked.failed ? 0 : -ENOMEM;
}

/* `task` has the folders of this very review. */
static int add_review(struct review_set *set, const struct tree_task *task, const char *folder, bool is_held,
                      struct error *error)
{
    struct review *review = APPEND(set->reviews, set->count);
    int r = 0;

    if (!review)
        return error_memory(error);
    *review = (struct review){ .layer_fd = -1,
                               .workspace_fd = task->workspace_fd,
                               .sandbox_fd = task->folder_fd,
                               .is_held = is_held,
                               .forces = task->flags & HUSHBOX_FORCE };
    review->write_guard.spec.caller = task->caller;
    review->folds = !is_held && !task->paths.count && task->type != TREE_FIND_WORK && !(task->flags & HUSHBOX_JSON);
    if (place(review, task, folder) < 0 ||
        (task->record_fd >= 0 && held_open(task->record_fd, folder, &review->held) < 0))
        return error_memory(error);
    if (review->held && !is_held && (r = held_read_rules(review->held, &review->write_guard.rules)) < 0)
        return error_set(error, r, "read the run's record; take your work out with 'hushbox cp'");
    return task->workspace_fd < 0 ? 0 : review_init(review, task, error);
}

static int add_held(struct review_set *set, const struct tree_task *task, const char *folder, struct error *error)
{
    struct tree_task own = *task;
    int r;

    own.folder_fd = held_folders_open(task->record_fd, folder, false);
    if ((r = fds_add(&set->fds, own.folder_fd)) < 0)
        return error_set(error, r, "open the files that are held for %s", folder);
    if (faccessat(own.folder_fd, FOLDER_CHANGES, F_OK, 0) < 0 && errno == ENOENT)
        return 0;
    /* The path was real, so a link on the way is something else than the folder that was shared. */
    own.workspace_fd = tree_open_real(folder, O_RDONLY | O_DIRECTORY);
    if (errno_is_scarcity(-own.workspace_fd) || (own.workspace_fd >= 0 && fds_add(&set->fds, own.workspace_fd) < 0))
        return error_set(error, own.workspace_fd < 0 ? own.workspace_fd : -ENOMEM, "open %s", folder);
    return add_review(set, &own, folder, true, error);
}

static int open_layer(struct review_set *set, struct review *review, const struct tree_task *task, struct error *error)
{
    AUTO_STRV struct strv names = { 0 };

    review->layer_fd = tree_open_folder(review->is_held ? review->sandbox_fd : task->changes_fd, FOLDER_CHANGES);
    if (review->layer_fd < 0)
        return review->layer_fd == -ENOENT ? 0 : error_set(error, review->layer_fd, "open the sandbox's changes");
    if (review->workspace_fd >= 0 || (review->is_selective && !review->asked.count) ||
        (tree_list(review->layer_fd, &names) == 0 && names.count == 0))
        return 0;
    return strv_add(&set->lost, span_of(review->folder)) < 0 ? error_memory(error) : 0;
}

int review_set_open(struct review_set *set, const struct tree_request *request, struct error *error)
{
    const struct tree_task *task = &request->task;
    AUTO_STRV struct strv folders = { 0 };
    int r = 0;

    set->name = task->name;
    if (task->folder_fd >= 0)
        set->state_fd = tree_open(task->folder_fd, "", O_RDONLY | O_DIRECTORY);
    else
        set->state_fd = task->record_fd < 0 ? -ENOENT : tree_open_folder(task->record_fd, RUN_RECORD_HELD);
    if (set->state_fd < 0)
        return set->state_fd == -ENOENT ? 0 : error_set(error, set->state_fd, "open the run's record");
    if ((r = lock(set, error)) < 0 ||
        (task->changes_fd >= 0 && (r = add_review(set, task, task->workspace, false, error)) < 0))
        return r;
    if (task->record_fd >= 0 && (r = held_folders_list(task->record_fd, &folders)) < 0)
        return error_set(error, r, "read the run's record");
    for (size_t i = 0; i < folders.count && r == 0; i++)
        r = add_held(set, task, folders.items[i], error);
    if (r < 0 || set->count == 0 || (r = tree_reach_workspace(request, error)) < 0)
        return r;
    for (size_t i = 0; i < set->count && r == 0; i++)
        r = open_layer(set, &set->reviews[i], task, error);
    return r;
}

int review_set_find_changes(struct review_set *set, struct error *error)
{
    FOR_EACH (struct review, review, set->reviews, set->count) {
        int r;

        if (!review->is_held && (r = baseline_load(&review->baseline, review->sandbox_fd, error)) < 0)
            return r;
        if (review->layer_fd < 0 || review->workspace_fd < 0)
            continue;
        if (review->held && (r = held_read_notes(review->held, &review->notes)) < 0)
            return error_set(error, r, "read the notes on the run's files; take your work out with 'hushbox cp'");
        if ((r = review_find_changes(review, error)) < 0)
            return r;
    }
    return 0;
}
