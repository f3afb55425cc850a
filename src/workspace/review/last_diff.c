/* The record has the baseline's format. In it, `is_applied` marks what is left of a diff that an apply has used up. */
#include "workspace/review/last_diff.h"

#include "base/path.h"

#include <stdio.h>

#define FILE_NAME "shown"
/* Starts the key of a held path. No path of a :cow layer does. */
#define HELD_MARK "/"

static struct shown_path key_of(const struct review *review, const char *path)
{
    struct shown_path key;

    snprintf(key.text, sizeof(key.text), "%s%s%s", review->is_held ? HELD_MARK : "", review->prefix, path);
    return key;
}

/* Whether the command is about the path with this key. */
static bool is_asked(const struct review_set *set, const char *key)
{
    FOR_EACH (const struct review, review, set->reviews, set->count) {
        if (!review->is_selective)
            return true;
        for (size_t i = 0; i < review->asked.count; i++) {
            struct shown_path asked = key_of(review, review->asked.items[i]);

            if (review->is_held == span_starts(span_of(key), HELD_MARK) &&
                (review->asked.items[i][0] ? path_within(key, asked.text) : span_starts(span_of(key), asked.text)))
                return true;
        }
    }
    return false;
}

static int take_digest(const struct review *review, struct change *change, struct error *error)
{
    int r = mode_has_content(change->guest.mode)
                ? content_try_digest(review->layer_fd, change->path, &change->guest, &change->digest)
                : 0;

    return r < 0 ? review_fail(error, r, "read", change->path) : 0;
}

bool last_diff_exists(const struct review_set *set)
{
    return set->state_fd >= 0 && faccessat(set->state_fd, FILE_NAME, F_OK, 0) == 0;
}

/* Reads the record less what the command is about. One that cannot be read is as good as empty. */
static void read_the_rest(const struct review_set *set, struct baseline *shown)
{
    if (baseline_read(shown, set->state_fd, FILE_NAME) < 0)
        baseline_free(shown);
    FOR_EACH (struct baseline_record, record, shown->records, shown->count)
        record->is_dropped = is_asked(set, record->path);
}

static int add_shown(struct review_set *set, struct baseline *shown, struct error *error)
{
    FOR_EACH_CHANGE (review, change, set) {
        struct shown_path key = key_of(review, change->path);
        int r;

        /* A folder's deletion may become due with what waits in it. */
        if (!change_is_due(change) && !change_is_nameable(change) && !(change->is_partial && !change->guest.mode))
            continue;
        if ((r = take_digest(review, change, error)) < 0)
            return r;
        if (baseline_put(shown, &(struct baseline_record){ key.text, { change->guest.mode }, change->digest }) < 0)
            return error_memory(error);
    }
    return 0;
}

int last_diff_save(struct review_set *set, struct error *error)
{
    AUTO(baseline_free) struct baseline shown = { 0 };

    if (set->state_fd < 0)
        return 0;
    read_the_rest(set, &shown);
    FOR_EACH (struct baseline_record, record, shown.records, shown.count)
        record->is_applied = false;

    int r = add_shown(set, &shown, error);
    if (r == 0 && (r = baseline_write(&shown, set->state_fd, FILE_NAME)) < 0)
        r = error_set(error, r, "record this diff");
    if (r < 0)
        unlinkat(set->state_fd, FILE_NAME, 0);
    return r;
}

static bool is_as_shown(const struct baseline_record *shown, uint32_t mode, const struct digest *digest)
{
    return shown->stamp.mode == mode && (!mode_has_content(mode) || digest_equal(&shown->digest, digest));
}

/* For a change that the scan no longer lists: true if an interrupted apply wrote it, false if the guest undid it. */
static bool was_applied(const struct review_set *set, const struct baseline_record *shown)
{
    const struct baseline_record *applied = set->count ? baseline_find(&set->reviews[0].baseline, shown->path) : NULL;

    return !shown->stamp.mode ||
           (applied && applied->is_applied && is_as_shown(shown, applied->stamp.mode, &applied->digest));
}

static bool is_used_up(const struct baseline *shown)
{
    return shown->count && shown->records[0].is_applied;
}

static int list_differing(struct review_set *set, struct baseline *shown, struct path_list *out, struct error *error)
{
    FOR_EACH_CHANGE (review, change, set) {
        struct shown_path key = key_of(review, change->path);
        struct baseline_record *record = baseline_find(shown, key.text);
        int r;

        if (record)
            record->is_visited = true;
        if (change->omission)
            baseline_drop_below(shown, key.text);
        if (change->omission || (!record && (change->action == ACTION_NONE || is_used_up(shown))))
            continue;
        if (record && (r = take_digest(review, change, error)) < 0)
            return r;
        if (!record || !is_as_shown(record, change->guest.mode, &change->digest))
            path_list_add(out, review_show_path(review, change->path).text);
    }
    /* A held file also leaves its tree when the host comes to have the same, so its absence says nothing. */
    FOR_EACH (const struct baseline_record, record, shown->records, shown->count)
        if (!record->is_visited && !record->is_dropped && !record->is_applied &&
            !span_starts(span_of(record->path), HELD_MARK) && is_asked(set, record->path) && !was_applied(set, record))
            path_list_add(out, record->path);
    return 0;
}

int last_diff_check(struct review_set *set, struct error *error)
{
    AUTO(baseline_free) struct baseline shown = { 0 };
    AUTO_PATH_LIST struct path_list differing = { 0 };
    int r = set->state_fd < 0 ? -ENOENT : baseline_read(&shown, set->state_fd, FILE_NAME);

    if (r < 0)
        return r == -ENOENT
                   ? 0
                   : error_set(error, r, "read the record of the last diff; run 'hushbox diff %s' again", set->name);
    if ((r = list_differing(set, &shown, &differing, error)) < 0 || differing.count == 0)
        return r;
    return error_refuse(error,
                        "nothing was applied, because these have changed since the last diff: %s; see them with "
                        "'hushbox diff %s', after 'hushbox stop %s' if it is still writing, and apply again",
                        path_list_end(&differing), set->name, set->name);
}

/* A record that cannot be replaced stays as it is, which only binds the next apply more tightly. */
static void keep_the_rest(const struct review_set *set, struct baseline *shown)
{
    FOR_EACH (const struct baseline_record, record, shown->records, shown->count) {
        if (!record->is_dropped) {
            baseline_write(shown, set->state_fd, FILE_NAME);
            return;
        }
    }
    unlinkat(set->state_fd, FILE_NAME, 0);
}

void last_diff_use_up(struct review_set *set)
{
    AUTO(baseline_free) struct baseline shown = { 0 };

    if (!last_diff_exists(set))
        return;
    read_the_rest(set, &shown);
    FOR_EACH (struct baseline_record, record, shown.records, shown.count)
        record->is_applied |= set->count && !set->reviews[0].is_selective;
    FOR_EACH_CHANGE (review, change, set) {
        struct baseline_record *record = baseline_find(&shown, key_of(review, change->path).text);

        if (record && change->omission != OMIT_UNASKED)
            record->is_dropped = !change_is_nameable(change) && !(change->is_partial && !change->is_implied);
    }
    keep_the_rest(set, &shown);
}

void last_diff_forget(struct review_set *set)
{
    AUTO(baseline_free) struct baseline shown = { 0 };

    if (!last_diff_exists(set))
        return;
    read_the_rest(set, &shown);
    keep_the_rest(set, &shown);
}
