#include "workspace/paths/rechecks.h"

#include "base/clock.h"

#include <fcntl.h>
#include <search.h>
#include <stdio.h>

#define INTERVAL_MS 100
/* With many paths, the interval grows so that looking takes no more than a few hundredths of the time. */
#define PATHS_PER_MS 20
#define TICK_MS 20

struct recheck {
    struct stamp stamp;
    bool is_unsure; /* it was so new that a further change might leave its stamp as it is */
    const char *owner;
    char path[];
};

static int compare_rechecks(const void *left, const void *right)
{
    const struct recheck *a = left, *b = right;
    int order = strcmp(a->path, b->path);

    return order ? order : strcmp(a->owner, b->owner);
}

void rechecks_free(struct rechecks *rechecks)
{
    tdestroy(TAKE(rechecks->index), free);
    free(TAKE(rechecks->items));
    rechecks->count = 0;
}

int rechecks_add(struct rechecks *rechecks, const char *path, const char *owner)
{
    size_t path_size = strlen(path) + 1, owner_size = strlen(owner) + 1;
    AUTO_FREE struct recheck *item = calloc(1, sizeof(*item) + path_size + owner_size);

    if (!item)
        return -ENOMEM;
    memcpy(item->path, path, path_size);
    item->owner = memcpy(item->path + path_size, owner, owner_size);
    if (tfind(item, &rechecks->index, compare_rechecks))
        return 0;
    if (rechecks->count == RECHECKS_MAX_COUNT)
        return -E2BIG;
    stamp_take(AT_FDCWD, path, &item->stamp);

    uint64_t changed_ms = item->stamp.changed_ns / 1000000, now_ms = clock_wall_ms();
    item->is_unsure = changed_ms + TICK_MS > now_ms && changed_ms <= now_ms;
    if (!array_append(&rechecks->items, &rechecks->count, sizeof(void *)))
        return -ENOMEM;
    if (!tsearch(item, &rechecks->index, compare_rechecks)) {
        rechecks->count--;
        return -ENOMEM;
    }
    rechecks->items[rechecks->count - 1] = TAKE(item);
    if (!rechecks->due_ms)
        rechecks->due_ms = clock_now_ms() + INTERVAL_MS;
    return 0;
}

void rechecks_hasten(struct rechecks *rechecks)
{
    rechecks->due_ms = 1;
}

static bool has_changed(const struct recheck *item)
{
    struct stamp now;

    stamp_take(AT_FDCWD, item->path, &now);
    if (item->is_unsure || !stamp_equal(&now, &item->stamp))
        return true;
    /* Or else what was missing in a folder that has gone would be looked for for ever. */
    return !now.mode && item->owner[0] && stamp_take(AT_FDCWD, item->owner, &now) == 0 && !now.mode;
}

int rechecks_run(struct rechecks *rechecks, bool all, struct strv *owners)
{
    size_t kept = 0;

    if (!all && !clock_is_due(rechecks->due_ms))
        return 0;
    for (size_t i = 0; i < rechecks->count; i++) {
        struct recheck *item = rechecks->items[i];

        if ((all || has_changed(item)) && strv_add(owners, span_of(item->owner)) == 0) {
            tdelete(item, &rechecks->index, compare_rechecks);
            free(item);
        } else {
            rechecks->items[kept++] = item;
        }
    }
    rechecks->count = kept;
    rechecks->due_ms = clock_now_ms() + MAX(INTERVAL_MS, kept / PATHS_PER_MS);
    return owners->failed ? -ENOMEM : 0;
}
