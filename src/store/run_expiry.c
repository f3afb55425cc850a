#include "store/run_expiry.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/tree.h"
#include "base/walk.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>

/* Beside the records: its time is that of the last sweep, and it has a byte for each record that was kept since. */
#define SWEPT_FILE "swept"
#define SWEEP_EVERY_MS 3600000
#define SWEEP_EVERY_RECORDS 16
#define SWEEP_MAX_MS 200
/* Beside the records: what is being removed, so that no command finds half a record. */
#define TRASH_FOLDER "trash"
/* In a record: a link whose target is the record's size, as of the link's own time. */
#define SIZE_LINK "size"

struct aging_record {
    char id[RUN_ID_BYTES + 1];
    uint64_t used_ms, bytes;
};

struct aging_records {
    struct aging_record *items;
    size_t count;
};

static uint64_t modified_ms(int dir_fd, const char *name)
{
    struct stamp stamp;

    return stamp_take(dir_fd, name, &stamp) < 0 ? 0 : stamp.modified_ns / 1000000;
}

static int add_size(struct walk *walk, const struct walk_entry *entry)
{
    uint64_t *bytes = walk->context;
    struct stat status;

    if (fstatat(entry->folder->fd, entry->name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return 0;
    *bytes += (uint64_t)status.st_blocks * 512;
    if (S_ISDIR(status.st_mode))
        walk_descend(entry, NULL);
    return 0;
}

static uint64_t measure(const struct run_record *record, uint64_t used_ms)
{
    char text[32];
    ssize_t len = readlinkat(record->fd, SIZE_LINK, text, sizeof(text));
    uint64_t bytes = 0;

    if (len > 0 && modified_ms(record->fd, SIZE_LINK) >= used_ms &&
        span_to_number(span_make(text, (size_t)len), UINT64_MAX, &bytes))
        return bytes;

    AUTO_WALK struct walk walk = { .visit = add_size, .context = &bytes };
    walk_tree(&walk, record->fd, -1, NULL);
    snprintf(text, sizeof(text), "%" PRIu64, bytes);
    unlinkat(record->fd, SIZE_LINK, 0);
    (void)!symlinkat(text, record->fd, SIZE_LINK);
    return bytes;
}

static bool can_expire(const struct run_record *record)
{
    if (run_record_is_running(record))
        return false;
    if (run_record_has_sandbox(record))
        return modified_ms(record->fd, RUN_RECORD_UNDO) != 0;
    return !run_record_has_work(record);
}

static int add_aging(void *context, struct run_record *record)
{
    struct aging_records *list = context;
    struct aging_record aging = { .used_ms = MAX(record->started_ns, record->ended_ns) / 1000000 };

    if (!run_record_is_running(record))
        run_record_list_work(record);
    if (!can_expire(record))
        return 0;
    /* These two also tell when a run whose keeper was killed was last at work. */
    aging.used_ms = MAX(aging.used_ms, modified_ms(record->fd, RUN_RECORD_UNDO));
    aging.used_ms = MAX(aging.used_ms, modified_ms(record->fd, RUN_RECORD_KEPT));
    aging.bytes = measure(record, aging.used_ms);
    memcpy(aging.id, record->id, sizeof(aging.id));
    return PUSH(list->items, list->count, aging) ? 0 : -ENOMEM;
}

static int compare_latest_first(const void *a, const void *b)
{
    const struct aging_record *x = a, *y = b;

    return (x->used_ms < y->used_ms) - (x->used_ms > y->used_ms);
}

static int open_trash(int records_fd)
{
    mkdirat(records_fd, TRASH_FOLDER, 0700);
    return tree_open_folder(records_fd, TRASH_FOLDER);
}

/* Removes `name` from `dir_fd`, by way of the trash unless the disk is too full for that. */
static int discard(int records_fd, int dir_fd, const char *name, const char *user, struct error *error)
{
    AUTO_CLOSE int trash_fd = open_trash(records_fd);
    char random[FOLDER_NAME_BYTES + 1];

    if (trash_fd >= 0 && folder_choose_name(random) == 0 && renameat(dir_fd, name, trash_fd, random) == 0)
        return folder_remove(trash_fd, random, user, error);
    return folder_remove(dir_fd, name, user, error);
}

int run_expiry_remove(const struct run_record *record, const char *user, struct error *error)
{
    AUTO_CLOSE int records_fd = openat(record->fd, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (records_fd < 0)
        return error_set(error, -errno, "remove %s", record->path);
    return discard(records_fd, records_fd, record->id, user, error);
}

static int expire(const char *records, int records_fd, const char *id, const char *user, struct error *error)
{
    AUTO_RUN_RECORD struct run_record record = RUN_RECORD_INIT;
    int r;

    /* `undo` has the lock while it works, and the sandbox may have started since it was listed. */
    if (run_record_open(records, id, &record) < 0 || flock(record.fd, LOCK_EX | LOCK_NB) < 0 || !can_expire(&record))
        return 0;
    if (!run_record_has_sandbox(&record))
        return discard(records_fd, records_fd, id, user, error);

    AUTO_CLOSE int sandbox_fd = run_record_open_sandbox(&record);
    AUTO_CLOSE int lock_fd = sandbox_fd < 0 ? -1 : folder_lock(sandbox_fd, LOCK_CHANGING, false);
    if (lock_fd < 0 || run_record_is_running(&record))
        return 0;
    unlinkat(record.fd, SIZE_LINK, 0);
    r = discard(records_fd, record.fd, RUN_RECORD_KEPT, user, error);
    return r < 0 ? r : discard(records_fd, record.fd, RUN_RECORD_UNDO, user, error);
}

/* Removes what kills have left: the trash, and the folders of records that never got their facts. */
static void remove_remains(const char *records, int records_fd, const char *user)
{
    AUTO_CLOSE int trash_fd = tree_open_folder(records_fd, TRASH_FOLDER);
    AUTO_STRV struct strv trash = { 0 };
    AUTO_LISTING struct listing listing = { 0 };

    if (trash_fd >= 0)
        tree_list(trash_fd, &trash);
    for (size_t i = 0; i < trash.count; i++)
        folder_remove(trash_fd, trash.items[i], user, NULL);
    listing_read(AT_FDCWD, records, LISTING_STAMPED, 0, &listing);
    FOR_EACH (const struct listed, entry, listing.items, listing.count)
        if (strlen(entry->name) == RUN_ID_BYTES &&
            entry->stamp.modified_ns / 1000000 + SWEEP_EVERY_MS < clock_wall_ms())
            unlinkat(records_fd, entry->name, AT_REMOVEDIR);
}

int run_expiry_sweep(const char *records, const char *user, struct run_limits limits, uint64_t max_ms,
                     struct error *error)
{
    AUTO_CLOSE int records_fd = open(records, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct aging_records list = { 0 };
    uint64_t bytes = 0, now_ms = clock_wall_ms();
    size_t kept = 0;
    int failure = records_fd < 0 ? -errno : run_records_visit(records, add_aging, &list), r;

    if (failure < 0) {
        free(list.items);
        return error_set(error, failure, "read %s", records);
    }
    SORT(list.items, list.count, compare_latest_first);
    for (; kept < MIN(list.count, limits.count); kept++)
        if (list.items[kept].used_ms + limits.age_ms < now_ms ||
            ((bytes += list.items[kept].bytes) > limits.bytes && kept > 0))
            break;
    /* The listing is not counted, or a long one would leave no time to shorten it. */
    uint64_t deadline_ms = max_ms ? clock_now_ms() + max_ms : 0;
    for (size_t i = list.count; i > kept && !clock_is_due(deadline_ms); i--)
        if ((r = expire(records, records_fd, list.items[i - 1].id, user, error)) < 0)
            failure = r;
    free(list.items);
    remove_remains(records, records_fd, user);
    return failure;
}

void run_expiry_sweep_if_due(const char *records, const char *user, bool has_grown)
{
    char path[PATH_MAX];
    struct stat status;

    if (!path_join(path, records, SPAN(SWEPT_FILE)))
        return;

    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0 || fstat(fd, &status) < 0)
        return;
    if (status.st_size + has_grown < SWEEP_EVERY_RECORDS &&
        (uint64_t)status.st_mtime * 1000 + SWEEP_EVERY_MS > clock_wall_ms()) {
        if (has_grown && ftruncate(fd, status.st_size + 1) == 0)
            futimens(fd, (struct timespec[]){ status.st_atim, status.st_mtim });
        return;
    }
    if (flock(fd, LOCK_EX | LOCK_NB) == 0 && ftruncate(fd, 0) == 0 && futimens(fd, NULL) == 0)
        run_expiry_sweep(records, user, RUN_LIMITS, SWEEP_MAX_MS, NULL);
}
