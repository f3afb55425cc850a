#include "workspace/review/apply.h"

#include "base/fd.h"
#include "hushbox.h"
#include "workspace/review/conflicts.h"
#include "workspace/review/kept_commits.h"
#include "workspace/review/last_diff.h"
#include "workspace/review/report.h"
#include "workspace/review/review.h"
#include "workspace/review/write.h"

/* Records the applied changes in the baseline. After a partial apply, an opaque folder may still have files to delete.
 */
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

static int refuse_conflicts(const struct review *review, struct error *error)
{
    AUTO_PATH_LIST struct path_list paths = { 0 };
    bool has_commits = false;

    FOR_EACH (const struct change, change, review->changes, review->count) {
        if (change->conflicts)
            path_list_add(&paths, change->path);
        has_commits |= change->conflicts && change->place.role == ROLE_REFS;
    }
    if ((review->flags & HUSHBOX_FORCE) || paths.count == 0)
        return 0;
    if (review->flags & HUSHBOX_JSON)
        review_report(review, HUSHBOX_JSON, NULL);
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
    AUTO_CONFLICTS struct conflicts conflicts = CONFLICTS_INIT(&review->write_guard.spec, "host");
    int r = 0;

    for (const struct change *change = review->changes; change < review->changes + review->count && r == 0; change++)
        if (change->conflicts)
            r = conflicts_keep(&conflicts, review->workspace_fd, change->path, &change->host, error);
    if (r < 0 || (r = kept_commits_add_hosts(review, lines, error)) < 0)
        return r;
    return conflicts_complete(&conflicts, lines, error);
}

/* A failure sends no warnings, and the next apply would not say again where the conflicting files were kept. */
static int add_lines_to_error(const struct strv *lines, int code, struct error *error)
{
    for (size_t i = 0; i < lines->count; i++) {
        struct error before = *error;

        error_format(error, 0, "%s; %s", before.message, lines->items[i]);
    }
    return code;
}

int apply_run(struct tree_request *request, struct error *error)
{
    /* The caller's lock would not do: the helper of a command that was killed outlives the command for a moment. */
    AUTO_CLOSE int lock_fd = review_lock(request->task.folder_fd);
    AUTO_REVIEW struct review review = REVIEW_INIT;
    struct strv *warnings = &request->result.warnings;
    int r = 0;

    if (lock_fd < 0)
        return error_set(error, lock_fd, "lock the workspace's baseline");
    review.output_fd = request->task.output_fd;
    if ((geteuid() != 0 && (r = attribute_proxy_start(&review.attributes, error)) < 0) ||
        (r = review_open(&review, request, error)) < 0 || (r = refuse_conflicts(&review, error)) < 0 ||
        (r = last_diff_check(&review, error)) < 0 || (r = review_flush_layer(&review, error)) < 0 ||
        (r = keep_hosts_side(&review, warnings, error)) < 0)
        return r;
    if ((r = review_write(&review, error)) < 0 || (r = kept_commits_add_guests(&review, warnings, error)) < 0)
        save_progress(&review, false, NULL);
    if (r < 0 || (review.layer_fd >= 0 && (r = save_progress(&review, true, error)) < 0))
        return add_lines_to_error(warnings, r, error);
    last_diff_forget(&review);
    review_list_omissions(&review, warnings);
    r = review_report(&review, review.flags | HUSHBOX_BRIEF, error);
    return r == -EPIPE ? 0 : r;
}

/* Git's control files are not counted, as every `git init` makes some. A socket or a FIFO holds nothing. */
static bool is_stranded_work(const struct change *change)
{
    return change->guest.mode && change->action != ACTION_NONE && change->omission && change->omission != OMIT_GIT &&
           change->omission != OMIT_KEPT && change->omission != OMIT_SPECIAL;
}

int apply_find_work(struct tree_request *request, struct error *error)
{
    AUTO_REVIEW struct review review = REVIEW_INIT;
    AUTO_PATH_LIST struct path_list due = { 0 };
    AUTO_PATH_LIST struct path_list stranded = { 0 };
    int r = review_open(&review, request, error);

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
