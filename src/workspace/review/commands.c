#include "workspace/review/commands.h"

#include "base/path.h"
#include "base/tree.h"
#include "hushbox.h"
#include "workspace/review/conflicts.h"
#include "workspace/review/git_notes.h"
#include "workspace/review/kept_commits.h"
#include "workspace/review/last_diff.h"
#include "workspace/review/layer_edit.h"
#include "workspace/review/report.h"
#include "workspace/review/rewrite.h"
#include "workspace/review/write.h"

#include <sha2.h>

/* How much of a run's work is read to tell whether another run has left the same. */
#define WORK_MAX_HASHED_BYTES (16 * MIB)

static struct layer_edit edit_of(const struct review *review, const struct tree_task *task)
{
    return (struct layer_edit){ review->layer_fd, review->workspace_fd,
                                review->is_held ? review->sandbox_fd : task->changes_fd };
}

/* Notes the host's new file, so that the guest's next edit starts from that. */
static int note_written(const struct review *review, const struct change *change)
{
    struct held_note note = change->rewrite ? change->rewrite->next : (struct held_note){ 0 };

    note.is_applied = !review->is_held;
    if (!review->held || change->rewrite)
        return review->held ? held_add_note(review->held, change->path, &note) : 0;

    AUTO_CLOSE int dir_fd = tree_open_parent(review->workspace_fd, change->path);
    int r = dir_fd < 0 ? 0 : stamp_take(dir_fd, path_base(change->path), &note.host);

    return r < 0 ? r : held_add_note(review->held, change->path, &note);
}

static bool is_settled(const struct change *change)
{
    return change->is_done || (change->action == ACTION_NONE && !change->omission && !change->is_partial);
}

/* Takes what the host has too out of a held tree. Only a file that stays in its layer needs a note. */
static int settle_layer(const struct review *review, const struct tree_task *task, struct error *error)
{
    const struct layer_edit edit = edit_of(review, task);

    for (size_t i = review->count; i--;) {
        const struct change *change = &review->changes[i];
        int r = 0;

        if (!is_settled(change))
            continue;
        if (review->is_held && (change->guest.mode || change->is_whiteout))
            r = layer_edit_settle(&edit, change->path, &change->guest);
        if (r == 0 && !S_ISDIR(change->guest.mode) &&
            (change->rewrite || (change->is_done && (review->is_held || change->values))))
            r = note_written(review, change);
        if (r < 0)
            return review_fail(error, r, "record the state of", change->path);
    }
    return 0;
}

/* Drops the held files that are no change. One that stays is only looked at again. */
static void tidy(const struct review_set *set, const struct tree_task *task)
{
    FOR_EACH (const struct review, review, set->reviews, set->count)
        if (review->is_held && !(task->flags & REVIEW_RUNNING))
            settle_layer(review, task, NULL);
}

static void warn_of_lost(const struct review_set *set, struct strv *warnings)
{
    for (size_t i = 0; i < set->lost.count; i++)
        strv_printf(warnings, "files are held for %s, which cannot be opened; put that folder back, or discard them",
                    set->lost.items[i]);
}

static void warn_of_conflicts(const struct review_set *set, struct strv *warnings)
{
    AUTO_PATH_LIST struct path_list paths = { 0 };

    FOR_EACH_CHANGE (review, change, set)
        if (change->conflicts && (review->is_held || change->place.role == ROLE_PLAIN))
            path_list_add(&paths, review_show_path(review, change->path).text);
    if (paths.count)
        strv_printf(warnings,
                    "the host changed these too, so the patch has them only as comments: %s; merge them by hand, or "
                    "use 'hushbox apply --force %s', which keeps a copy of the host's",
                    path_list_end(&paths), set->name);
}

int review_run_diff(struct tree_request *request, struct error *error)
{
    AUTO_REVIEW_SET struct review_set set = REVIEW_SET_INIT;
    const struct tree_task *task = &request->task;
    struct strv *warnings = &request->result.warnings;
    int r;

    if ((r = review_set_open(&set, request, error)) < 0 || (r = review_set_find_changes(&set, error)) < 0)
        return r;
    /* A full store is only a warning, as the user must still be able to get their work out. */
    if ((r = last_diff_save(&set, error)) == -ENOSPC || r == -EDQUOT)
        strv_printf(warnings,
                    "the store is full, so 'apply' cannot be held to this diff; free some space, and run it again");
    else if (r < 0)
        return r;
    warn_of_lost(&set, warnings);
    git_notes_add_checked_out(&set, NULL, warnings);
    git_notes_add_committed(task, NULL, warnings);
    if (!(task->flags & (HUSHBOX_JSON | HUSHBOX_BRIEF)))
        warn_of_conflicts(&set, warnings);
    /* Unlock first, as the output may wait on a pager. A reader such as `head` may have seen enough. */
    fd_close(&set.lock_fd);
    r = review_report(set.reviews, set.count, task->output_fd, task->flags, error);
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
            .is_opaque = change->is_opaque && ((is_complete && !change->is_partial) || !change->clears),
            .is_visited = true,
            .is_dropped = !change->guest.mode && !change->is_whiteout,
        };

        if (change->omission || !((is_complete && !change->is_partial) || change->is_done) ||
            (change->rewrite && change->is_partial))
            continue;
        if (change->clears)
            baseline_drop_below(baseline, change->path);

        int r = baseline_put(baseline, &record);
        if (r < 0)
            return error_set(error, r, "record what was applied");
    }
    return baseline_save(baseline, review->sandbox_fd, error);
}

static int refuse_conflicts(const struct review_set *set, const struct tree_task *task, struct error *error)
{
    AUTO_PATH_LIST struct path_list paths = { 0 };
    bool has_commits = false;

    FOR_EACH_CHANGE (review, change, set) {
        if (change->conflicts)
            path_list_add(&paths, review_show_path(review, change->path).text);
        has_commits |= change->conflicts && change->place.role == ROLE_REFS;
    }
    if ((task->flags & HUSHBOX_FORCE) || paths.count == 0)
        return 0;
    if (task->flags & HUSHBOX_JSON)
        review_report(set->reviews, set->count, task->output_fd, HUSHBOX_JSON, NULL);
    if (has_commits)
        return error_refuse(error,
                            "nothing was applied, because git was used on both sides; take only the guest's files "
                            "with 'hushbox diff %s | git apply', or add --force to take its branches too, and keep the "
                            "host's under refs/hushbox/; the host changed these: %s",
                            set->name, path_list_end(&paths));
    return error_refuse(error,
                        "nothing was applied, because the host changed these too: %s; see the conflicts with 'hushbox "
                        "diff %s', then make both sides the same, or add --force to take the guest's and keep a copy "
                        "of the host's",
                        path_list_end(&paths), set->name);
}

static bool has_entry(int root_fd, const char *path)
{
    AUTO_CLOSE int fd = root_fd < 0 ? root_fd : tree_open(root_fd, path, O_PATH);

    return fd >= 0;
}

/* A path that neither side has is most likely misspelt. */
static int refuse_unknown_paths(const struct review_set *set, const struct tree_task *task, struct error *error)
{
    for (size_t i = 0; i < task->paths.count; i++) {
        const char *path = task->paths.items[i];
        bool is_known = false;

        FOR_EACH (const struct review, review, set->reviews, set->count)
            is_known |=
                path_within(review->folder, path) ||
                (path_within(path, review->folder) && has_entry(review->layer_fd, path_below(path, review->folder)));
        if (!is_known && faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) < 0 && errno != EACCES)
            return error_refuse(error, "there is no change to %.300s; 'hushbox diff --brief %s' lists the changes",
                                path, set->name);
    }
    return 0;
}

/* Opens the reviews for a command that changes something. Returns 0 if it is to leave this run alone, else 1. */
static int open_to_change(struct review_set *set, struct tree_request *request, struct error *error)
{
    int r = review_set_open(set, request, error);

    if (r < 0)
        return r;
    if ((request->task.flags & REVIEW_IF_SHOWN) && !last_diff_exists(set)) {
        strv_printf(&request->result.notices,
                    "the latest run here has no changes, but an earlier one has; see them with 'hushbox diff %s'",
                    set->name);
        return 0;
    }
    return (r = refuse_unknown_paths(set, &request->task, error)) < 0 ? r : 1;
}

static int keep_hosts_side(struct review_set *set, struct strv *lines, struct error *error)
{
    AUTO_CONFLICTS struct conflicts conflicts = { set->count ? &set->reviews[0].write_guard.spec : NULL, "host",
                                                  .fd = -1 };
    int r;

    FOR_EACH_CHANGE (review, change, set)
        if (change->conflicts &&
            (r = conflicts_keep(&conflicts, review->workspace_fd, change->path, &change->host, error)) < 0)
            return r;
    FOR_EACH (struct review, review, set->reviews, set->count)
        if (review->count && (r = kept_commits_add_hosts(review, lines, error)) < 0)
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

static int write_review(struct review *review, const struct tree_task *task, const struct attribute_proxy *proxy,
                        struct strv *lines, struct error *error)
{
    int r, settled, saved;

    if (review->layer_fd < 0 || review->workspace_fd < 0)
        return 0;
    if ((r = review_write(review, proxy, error)) == 0)
        r = kept_commits_add_guests(review, lines, error);
    settled = settle_layer(review, task, r < 0 ? NULL : error);
    saved = review->is_held ? 0 : save_progress(review, r == 0, r < 0 || settled < 0 ? NULL : error);
    return r < 0 ? r : settled < 0 ? settled : saved;
}

int review_run_apply(struct tree_request *request, struct error *error)
{
    AUTO_REVIEW_SET struct review_set set = REVIEW_SET_INIT;
    AUTO(attribute_proxy_end) struct attribute_proxy proxy = { 0 };
    const struct tree_task *task = &request->task;
    struct strv *warnings = &request->result.warnings;
    int r;

    if (geteuid() != 0 && (r = attribute_proxy_start(&proxy, error)) < 0)
        return r;
    if ((r = open_to_change(&set, request, error)) <= 0)
        return r < 0 ? r : review_report(NULL, 0, task->output_fd, task->flags, error);
    if (set.state_fd >= 0 && set.lock_fd < 0)
        return error_set(error, set.lock_fd, "lock the run's changes");
    if ((r = review_set_find_changes(&set, error)) < 0 || (r = refuse_conflicts(&set, task, error)) < 0 ||
        (r = last_diff_check(&set, error)) < 0)
        return r;
    for (size_t i = 0; i < set.count && r == 0; i++)
        r = review_flush_layer(&set.reviews[i], error);
    if (r < 0 || (r = keep_hosts_side(&set, warnings, error)) < 0)
        return r;
    for (size_t i = 0; i < set.count; i++)
        if ((r = write_review(&set.reviews[i], task, &proxy, warnings, error)) < 0)
            return add_lines_to_error(warnings, r, error);
    last_diff_use_up(&set);
    warn_of_lost(&set, warnings);
    for (size_t i = 0; i < set.count; i++)
        review_list_omissions(&set.reviews[i], warnings);
    r = review_report(set.reviews, set.count, task->output_fd, task->flags | HUSHBOX_BRIEF | REPORT_ONLY_DUE, error);
    return r == -EPIPE ? 0 : r;
}

static bool is_asked(const struct review *review, const char *path)
{
    for (size_t i = 0; i < review->asked.count; i++)
        if (!review->asked.items[i][0] || path_within(path, review->asked.items[i]))
            return true;
    return !review->is_selective;
}

/* Call before dropping from a :cow layer: an applied path that the layer then lacks would count as deleted. */
static int forget_applied(struct review *review, struct error *error)
{
    bool has_applied = false;
    int r = baseline_load(&review->baseline, review->sandbox_fd, error);

    /* Nothing can be applied by a damaged baseline either. */
    if (r < 0)
        return r == -EINVAL && !review->is_selective ? 0 : r;
    FOR_EACH (struct baseline_record, record, review->baseline.records, review->baseline.count) {
        if (record->is_applied && is_asked(review, record->path)) {
            record->is_applied = record->is_opaque = false;
            has_applied = true;
        }
    }
    return has_applied ? baseline_save(&review->baseline, review->sandbox_fd, error) : 0;
}

static int prepare_layer(struct review *review, const struct tree_task *task, struct error *error)
{
    AUTO_STRV struct strv names = { 0 };

    if (tree_list(review->layer_fd, &names) == 0 && names.count == 0)
        return 0;
    if (task->flags & REVIEW_RUNNING)
        return error_report(error, -EBUSY, "a :cow workspace cannot change under a running guest; stop '%s' first",
                            task->name);
    /* The copy on another machine has the changes too. Without a record of that copy, the next start renews it. */
    if ((task->flags & REVIEW_RESTARTS) && faccessat(task->folder_fd, FOLDER_SYNC_STATE, F_OK, 0) == 0) {
        if (!is_asked(review, ""))
            return error_refuse(error,
                                "'%s' works on a copy of the workspace, which can only be renewed whole; name no "
                                "path, or change the file back in the guest",
                                task->name);
        if (unlinkat(task->folder_fd, FOLDER_SYNC_STATE, 0) < 0)
            return error_set(error, -errno, "forget the workspace's copy");
        unlinkat(task->folder_fd, FOLDER_UNFETCHED, 0);
    }
    return forget_applied(review, error);
}

static int discard_review(struct review *review, const struct tree_task *task, struct error *error)
{
    const struct layer_edit edit = edit_of(review, task);
    int r;

    if (review->layer_fd < 0 || (review->is_selective && !review->asked.count))
        return 0;
    if (!review->is_held && (r = prepare_layer(review, task, error)) < 0)
        return r;
    for (size_t i = 0; i < MAX(review->asked.count, 1); i++) {
        const char *path = review->is_selective ? review->asked.items[i] : "";

        if ((r = layer_edit_drop(&edit, path)) < 0)
            return error_set(error, r, "discard %.200s", path[0] ? path : "the changes");
    }
    return 0;
}

int review_run_discard(struct tree_request *request, struct error *error)
{
    AUTO_REVIEW_SET struct review_set set = REVIEW_SET_INIT;
    int r = open_to_change(&set, request, error);

    if (r <= 0)
        return r;
    for (size_t i = 0; i < set.count; i++)
        if ((r = discard_review(&set.reviews[i], &request->task, error)) < 0)
            return r;
    last_diff_forget(&set);
    return 0;
}

/* Whether an apply can write the change, if need be by name. A control folder holds no work itself. */
static bool is_open_work(const struct change *change)
{
    return change_is_due(change) ||
           (change_is_nameable(change) && !S_ISDIR(change->guest.mode ? change->guest.mode : change->host.mode));
}

/* A socket or a FIFO holds nothing. */
static bool is_stranded_work(const struct change *change)
{
    return change->guest.mode && change->action != ACTION_NONE && change->omission && !change_is_nameable(change) &&
           change->omission != OMIT_KEPT && change->omission != OMIT_SPECIAL;
}

struct work_hasher {
    SHA2_CTX context;
    uint64_t bytes;
};

/* A file that is not read counts by its stamp, and so equals no other run's. */
static void hash_work(struct work_hasher *hasher, const struct review *review, struct change *change)
{
    AUTO_BUF struct buf facts = { 0 };

    hasher->bytes += change->guest.size;
    if (mode_has_content(change->guest.mode) && hasher->bytes <= WORK_MAX_HASHED_BYTES)
        content_try_digest(review->layer_fd, change->path, &change->guest, &change->digest);
    wire_put_blob(&facts, span_of(review->folder));
    wire_put_blob(&facts, span_of(change->path));
    wire_put_u8(&facts, review->is_held);
    wire_put_u32(&facts, change->guest.mode);
    if (change->digest.is_known)
        buf_add(&facts, span_make(change->digest.bytes, sizeof(change->digest.bytes)));
    else if (mode_has_content(change->guest.mode))
        stamp_put(&facts, &change->guest);
    SHA256Update(&hasher->context, (const uint8_t *)buf_string(&facts), buf_len(&facts));
}

/* The length of the folder in `path` that has a rebase or the like in progress, with its slash; or 0. */
static size_t find_sequence(const char *path)
{
    const char *own = span_starts(span_of(path), ".git/") ? path : strstr(path, "/.git/");

    FOR_EACH_PART (name, span_of(own), '/')
        if (name.len && name.data[name.len] == '/' && span_among(name, "rebase-merge rebase-apply sequencer") &&
            !strchr(name.data + name.len + 1, '/') && !memmem(own, (size_t)(name.data - own), "/hooks/", 7))
            return (size_t)(name.data - path) + name.len + 1;
    return 0;
}

/* Names a rebase's many files as one, so that they crowd out no other. `sequence` has the last such folder. */
static void add_held(struct path_list *held, const char *path, struct buf *sequence)
{
    struct span folder = span_make(path, find_sequence(path));

    if (!folder.len) {
        path_list_add(held, path);
    } else if (!span_equal(folder, buf_span(sequence))) {
        buf_clear(sequence);
        buf_add(sequence, folder);
        path_list_add(held, buf_string(sequence));
    }
}

int review_run_find_work(struct tree_request *request, struct error *error)
{
    AUTO_REVIEW_SET struct review_set set = REVIEW_SET_INIT;
    AUTO_PATH_LIST struct path_list due = { 0 };
    AUTO_PATH_LIST struct path_list stranded = { 0 };
    AUTO_PATH_LIST struct path_list held = { 0 };
    AUTO_BUF struct buf sequence = { 0 };
    struct tree_result *result = &request->result;
    struct work_hasher hasher = { 0 };
    char digest[SHA256_DIGEST_STRING_LENGTH];
    int r;

    if ((r = review_set_open(&set, request, error)) < 0 || (r = review_set_find_changes(&set, error)) < 0)
        return r;
    SHA256Init(&hasher.context);
    FOR_EACH_CHANGE (review, change, &set) {
        bool is_due = is_open_work(change);

        if (change->is_implied || change_is_boilerplate(change) || (!is_due && !is_stranded_work(change)))
            continue;
        path_list_add(is_due ? &due : &stranded, review_show_path(review, change->path).text);
        if (review->is_held)
            add_held(&held, review_show_path(review, change->path).text, &sequence);
        hash_work(&hasher, review, change);
    }
    for (size_t i = 0; i < set.lost.count; i++) {
        path_list_add(&stranded, set.lost.items[i]);
        SHA256Update(&hasher.context, (const uint8_t *)set.name, strlen(set.name));
    }
    buf_add_string(&result->held, path_list_end(&held));
    if (request->task.flags & REVIEW_NOTES_GIT) {
        AUTO_BUF struct buf named = { 0 };

        if (request->task.flags & REVIEW_NAMES_HELD)
            buf_add(&named, buf_span(&result->held));
        if (buf_len(&sequence))
            strv_printf(&result->warnings, "until you apply, git on the host and in other runs does not know how far "
                                           "the guest's rebase or cherry-pick has come");
        git_notes_add_checked_out(&set, &named, &result->warnings);
        git_notes_add_committed(&request->task, &named, &result->warnings);
    }
    tidy(&set, &request->task);
    buf_add_string(&result->digest, due.count || stranded.count ? SHA256End(&hasher.context, digest) : "");
    buf_add_string(&result->due, path_list_end(&due));
    buf_add_string(&result->stranded, path_list_end(&stranded));
    result->due.failed |= due.text.failed || stranded.text.failed || held.text.failed;
    return 0;
}
