#include "workspace/review/last_diff.h"

#include "base/fd.h"

#define FILE_NAME "shown"

static bool has_content(uint32_t mode)
{
    return S_ISREG(mode) || S_ISLNK(mode);
}

/* A file that is being written gets no digest, and so equals nothing. */
static int take_digest(const struct review *review, struct change *change, struct error *error)
{
    int r = has_content(change->guest.mode)
                ? content_digest(review->layer_fd, change->path, &change->guest, &change->digest)
                : 0;

    return r < 0 && r != -ESTALE ? review_fail(error, r, "read", change->path) : 0;
}

int last_diff_save(struct review *review, struct error *error)
{
    AUTO(baseline_free) struct baseline shown = { 0 };
    int r = 0;

    for (struct change *change = review->changes; change < review->changes + review->count && r == 0; change++) {
        if (!change_is_due(change) || (r = take_digest(review, change, error)) < 0)
            continue;
        if (baseline_put(&shown, &(struct baseline_record){ change->path, { change->guest.mode }, change->digest }) < 0)
            r = error_memory(error);
    }
    if (r == 0 && (r = baseline_write(&shown, review->sandbox_fd, FILE_NAME)) < 0)
        r = error_set(error, r, "record this diff");
    if (r < 0)
        last_diff_forget(review);
    return r;
}

static bool is_as_shown(const struct baseline_record *shown, uint32_t mode, const struct digest *digest)
{
    return shown->stamp.mode == mode && (!has_content(mode) || digest_equal(&shown->digest, digest));
}

/* For a change that the scan no longer lists: an apply that was cut short wrote it, or else the guest took it back. */
static bool was_applied(const struct review *review, const struct baseline_record *shown)
{
    const struct baseline_record *applied = baseline_find(&review->baseline, shown->path);

    return !shown->stamp.mode ||
           (applied && applied->is_applied && is_as_shown(shown, applied->stamp.mode, &applied->digest));
}

int last_diff_check(struct review *review, struct error *error)
{
    AUTO(baseline_free) struct baseline shown = { 0 };
    AUTO_PATH_LIST struct path_list differing = { 0 };
    int r = baseline_read(&shown, review->sandbox_fd, FILE_NAME);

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

void last_diff_forget(const struct review *review)
{
    unlinkat(review->sandbox_fd, FILE_NAME, 0);
}
