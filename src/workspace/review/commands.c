/*
 * `apply` is bound to the last `diff`, so that a guest cannot slip in a change after the review. A diff leaves a record
 * of the mode and the digest of each due change, in the baseline's format. A complete apply uses the record up.
 */
#include "workspace/review/commands.h"

#include "base/fd.h"
#include "base/tree.h"
#include "hushbox.h"
#include "workspace/review/conflicts.h"
#include "workspace/review/kept_commits.h"
#include "workspace/review/report.h"
#include "workspace/review/write.h"

#include <sys/file.h>

#define LOCK_NAME "baseline.lock"
#define LAST_DIFF_NAME "shown"

/* Locks the baseline against other helpers. Returns a descriptor, or a negative errno. */
static int lock_baseline(int sandbox_fd)
{
    AUTO_CLOSE int fd = openat(sandbox_fd, LOCK_NAME, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

    return fd < 0 || flock(fd, LOCK_EX) < 0 ? -errno : fd_take(&fd);
}

static int open_review(struct review *review, const struct tree_request *request, struct error *error)
{
    int r;

    if ((r = review_init(review, &request->task, error)) < 0 || (r = tree_reach_workspace(request, error)) < 0 ||
        (r = baseline_load(&review->baseline, review->sandbox_fd, error)) < 0)
        return r;
    review->layer_fd = tree_open_folder(request->task.changes_fd, FOLDER_CHANGES);
    if (review->layer_fd < 0)
        return review->layer_fd == -ENOENT ? 0 : error_set(error, review->layer_fd, "open the sandbox's changes");
    return review_find_changes(review, error);
}

static int take_digest(const struct review *review, struct change *change, struct error *error)
{
    int r = mode_has_content(change->guest.mode)
                ? content_try_digest(review->layer_fd, change->path, &change->guest, &change->digest)
                : 0;

    return r < 0 ? review_fail(error, r, "read", change->path) : 0;
}

/* Records the mode and the digest of each due change. After a failure, no record of a diff is left. */
static int save_last_diff(struct review *review, struct error *error)
{
    AUTO(baseline_free) struct baseline shown = { 0 };
    int r = 0;

    for (struct change *change = review->changes; change < review->changes + review->count && r == 0; change++) {
        if (!change_is_due(change) || (r = take_digest(review, change, error)) < 0)
            continue;
        if (baseline_put(&shown, &(struct baseline_record){ change->path, { change->guest.mode }, change->digest }) < 0)
            r = error_memory(error);
    }
    if (r == 0 && (r = baseline_write(&shown, review->sandbox_fd, LAST_DIFF_NAME)) < 0)
        r = error_set(error, r, "record this diff");
    if (r < 0)
        unlinkat(review->sandbox_fd, LAST_DIFF_NAME, 0);
    return r;
}

static bool is_as_shown(const struct baseline_record *shown, uint32_t mode, const struct digest *digest)
{
    return shown->stamp.mode == mode && (!mode_has_content(mode) || digest_equal(&shown->digest, digest));
}

/* For a change that the scan no longer lists: true if an interrupted apply wrote it, false if the guest undid it. */
static bool was_applied(const struct review *review, const struct baseline_record *shown)
{
    const struct baseline_record *applied = baseline_find(&review->baseline, shown->path);

    return !shown->stamp.mode ||
           (applied && applied->is_applied && is_as_shown(shown, applied->stamp.mode, &applied->digest));
}

/* Refuses changes that differ from the last diff, if there was one. Changes applied since then may be missing. */
static int check_last_diff(struct review *review, struct error *error)
{
    AUTO(baseline_free) struct baseline shown = { 0 };
    AUTO_PATH_LIST struct path_list differing = { 0 };
    int r = baseline_read(&shown, review->sandbox_fd, LAST_DIFF_NAME);

    if (r < 0)
        return r == -ENOENT
                   ? 0
                   : error_set(error, r, "read the record of the last diff; run 'hushbox diff %s' again", review->name);
    FOR_EACH (struct change, change, review->changes, review->count) {
        struct baseline_record *record = baseline_find(&shown, change->path);

        if (record)
            record->is_visited = true;
        if (change->omission)
            baseline_drop_below(&shown, change->path);
        if (change->omission || (!record && change->action == ACTION_NONE))
            continue;
        if (record && (r = take_digest(review, change, error)) < 0)
            return r;
        if (!record || !is_as_shown(record, change->guest.mode, &change->digest))
            path_list_add(&differing, change->path);
    }
    FOR_EACH (const struct baseline_record, record, shown.records, shown.count)
        if (!record->is_visited && !record->is_dropped && !was_applied(review, record))
            path_list_add(&differing, record->path);
    if (differing.count == 0)
        return 0;
    return error_refuse(error,
                        "nothing was applied, because these have changed since the last diff: %s; see them with "
                        "'hushbox diff %s', after 'hushbox stop %s' if it is still writing, and apply again",
                        path_list_end(&differing), review->name, review->name);
}

static void warn_of_conflicts(const struct review *review, struct strv *warnings)
{
    AUTO_PATH_LIST struct path_list paths = { 0 };

    FOR_EACH (const struct change, change, review->changes, review->count)
        if (change->conflicts && !change->omission && change->place.role == ROLE_PLAIN)
            path_list_add(&paths, change->path);
    if (paths.count)
        strv_printf(warnings,
                    "the host changed these too, so the patch has them only as comments: %s; merge them by hand, or "
                    "use 'hushbox apply --force %s', which keeps a copy of the host's",
                    path_list_end(&paths), review->name);
}

int review_run_diff(struct tree_request *request, struct error *error)
{
    /* A disk that is too full for the lock file has no room for the record of the diff either. */
    AUTO_CLOSE int lock_fd = lock_baseline(request->task.folder_fd);
    AUTO_REVIEW struct review review = { .layer_fd = -1 };
    struct strv *warnings = &request->result.warnings;
    int r;

    if (lock_fd < 0 && lock_fd != -ENOSPC && lock_fd != -EDQUOT)
        return error_set(error, lock_fd, "lock the workspace's baseline");
    if ((r = open_review(&review, request, error)) < 0)
        return r;
    /* A full store is only a warning, as the user must still be able to get their work out. */
    if ((r = save_last_diff(&review, error)) == -ENOSPC || r == -EDQUOT)
        strv_printf(warnings,
                    "the store is full, so 'apply' cannot be held to this diff; free some space, and run it again");
    else if (r < 0)
        return r;
    if (!(request->task.flags & (HUSHBOX_JSON | HUSHBOX_BRIEF)))
        warn_of_conflicts(&review, warnings);
    /* Unlock first, as the output may wait on a pager. A reader such as `head` may have seen enough. */
    fd_close(&lock_fd);
    r = review_report(&review, request->task.output_fd, request->task.flags, error);
    return r == -EPIPE ? 0 : r;
}

/* Records what was applied in the baseline. After a partial apply, an opaque folder may still have files to delete. */
static int save_progress(struct review *review, bool is_complete, struct error *error)
{
    struct baseline *baseline = &review->baseline;

    for (size_t i = 0; i < baseline->count && is_complete; i++)
        baseline->records[i].is_dropped = baseline->records[i].is_applied && !baseline->records[i].is_visited;
    FOR_EACH (const struct change, change, review->changes, review->count) {
        const struct baseline_record record = {
            .path = change->path,
            .stamp = { .mode = change->guest.mode, .size = change->guest.size },
            .digest = change->digest,
            .is_applied = true,
            .is_opaque = change->is_opaque && (is_complete || !change->clears),
            .is_visited = true,
            .is_dropped = !change->guest.mode && !change->is_whiteout,
        };

        if (change->omission || !(is_complete || change->is_done))
            continue;
        if (change->clears)
            baseline_drop_below(baseline, change->path);

        int r = baseline_put(baseline, &record);
        if (r < 0)
            return error_set(error, r, "record what was applied");
    }
    return baseline_save(baseline, review->sandbox_fd, error);
}

static int refuse_conflicts(const struct review *review, const struct tree_task *task, struct error *error)
{
    AUTO_PATH_LIST struct path_list paths = { 0 };
    bool has_commits = false;

    FOR_EACH (const struct change, change, review->changes, review->count) {
        if (change->conflicts)
            path_list_add(&paths, change->path);
        has_commits |= change->conflicts && change->place.role == ROLE_REFS;
    }
    if ((task->flags & HUSHBOX_FORCE) || paths.count == 0)
        return 0;
    if (task->flags & HUSHBOX_JSON)
        review_report(review, task->output_fd, HUSHBOX_JSON, NULL);
    if (has_commits)
        return error_refuse(error,
                            "nothing was applied, because git was used on both sides; take only the guest's files "
                            "with 'hushbox diff %s | git apply', or add --force to take its branches too, and keep the "
                            "host's under refs/hushbox/; the host changed these: %s",
                            review->name, path_list_end(&paths));
    return error_refuse(
        error,
        "nothing was applied, because the host changed these too: %s; see them with 'hushbox diff %s', "
        "then make both sides the same, or add --force to take the guest's and keep a copy of the host's",
        path_list_end(&paths), review->name);
}

static int keep_hosts_side(struct review *review, struct strv *lines, struct error *error)
{
    AUTO_CONFLICTS struct conflicts conflicts = { &review->write_guard.spec, "host", .fd = -1 };
    int r = 0;

    for (const struct change *change = review->changes; change < review->changes + review->count && r == 0; change++)
        if (change->conflicts)
            r = conflicts_keep(&conflicts, review->workspace_fd, change->path, &change->host, error);
    if (r < 0 || (r = kept_commits_add_hosts(review, lines, error)) < 0)
        return r;
    return conflicts_complete(&conflicts, lines, error);
}

/* Puts the warnings in the error: a failure sends none, and no later apply says where the conflicts were kept. */
static int add_lines_to_error(const struct strv *lines, int code, struct error *error)
{
    for (size_t i = 0; i < lines->count; i++) {
        struct error before = *error;

        error_format(error, 0, "%s; %s", before.message, lines->items[i]);
    }
    return code;
}

int review_run_apply(struct tree_request *request, struct error *error)
{
    /* The caller's lock would not do: the helper of a command that was killed outlives the command for a moment. */
    AUTO_CLOSE int lock_fd = lock_baseline(request->task.folder_fd);
    AUTO_REVIEW struct review review = { .layer_fd = -1 };
    AUTO(attribute_proxy_end) struct attribute_proxy proxy = { 0 };
    const struct tree_task *task = &request->task;
    struct strv *warnings = &request->result.warnings;
    int r = 0;

    if (lock_fd < 0)
        return error_set(error, lock_fd, "lock the workspace's baseline");
    if ((geteuid() != 0 && (r = attribute_proxy_start(&proxy, error)) < 0) ||
        (r = open_review(&review, request, error)) < 0 || (r = refuse_conflicts(&review, task, error)) < 0 ||
        (r = check_last_diff(&review, error)) < 0 || (r = review_flush_layer(&review, error)) < 0 ||
        (r = keep_hosts_side(&review, warnings, error)) < 0)
        return r;
    if ((r = review_write(&review, &proxy, error)) < 0 || (r = kept_commits_add_guests(&review, warnings, error)) < 0)
        save_progress(&review, false, NULL);
    if (r < 0 || (review.layer_fd >= 0 && (r = save_progress(&review, true, error)) < 0))
        return add_lines_to_error(warnings, r, error);
    unlinkat(review.sandbox_fd, LAST_DIFF_NAME, 0);
    review_list_omissions(&review, warnings);
    r = review_report(&review, task->output_fd, task->flags | HUSHBOX_BRIEF, error);
    return r == -EPIPE ? 0 : r;
}

/* Git's control files are not counted, as every `git init` makes some. A socket or a FIFO holds nothing. */
static bool is_stranded_work(const struct change *change)
{
    return change->guest.mode && change->action != ACTION_NONE && change->omission && change->omission != OMIT_GIT &&
           change->omission != OMIT_KEPT && change->omission != OMIT_SPECIAL;
}

int review_run_find_work(struct tree_request *request, struct error *error)
{
    AUTO_REVIEW struct review review = { .layer_fd = -1 };
    AUTO_PATH_LIST struct path_list due = { 0 };
    AUTO_PATH_LIST struct path_list stranded = { 0 };
    int r = open_review(&review, request, error);

    if (r < 0)
        return r;
    FOR_EACH (const struct change, change, review.changes, review.count) {
        if (change_is_due(change) && !change->is_implied)
            path_list_add(&due, change->path);
        else if (is_stranded_work(change))
            path_list_add(&stranded, change->path);
    }
    buf_add_string(&request->result.due, path_list_end(&due));
    buf_add_string(&request->result.stranded, path_list_end(&stranded));
    request->result.due.failed |= due.text.failed || stranded.text.failed;
    return 0;
}
