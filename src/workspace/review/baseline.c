/* The file is MAGIC, the format and the count in 32 bits each, then the records in the order of their paths. */
#include "workspace/review/baseline.h"

#include "base/fd.h"
#include "base/walk.h"
#include "base/wire.h"
#include "workspace/sorted.h"

#include <limits.h>
#include <stdio.h>

#define FILE_NAME "baseline"
#define FILE_MAX_BYTES (1000 * MIB)
#define MAGIC "hushbox baseline\n"
#define FORMAT 1
#define CURE "copy your work out with 'hushbox cp', and create the sandbox again"

enum {
    FLAG_LINKED = 1,
    FLAG_DIGEST = 2,
    FLAG_APPLIED = 4,
    FLAG_OPAQUE = 8,
};

static void put_record(struct buf *out, const struct baseline_record *record)
{
    wire_put_blob(out, span_of(record->path));
    wire_put_u8(out, (uint8_t)(record->stamp.is_linked * FLAG_LINKED | record->digest.is_known * FLAG_DIGEST |
                               record->is_applied * FLAG_APPLIED | record->is_opaque * FLAG_OPAQUE));
    stamp_put(out, &record->stamp);
    if (record->digest.is_known)
        buf_add(out, span_make(record->digest.bytes, sizeof(record->digest.bytes)));
}

static void get_record(struct reader *reader, struct baseline_record *out)
{
    out->path = span_dup(wire_get_blob(reader));

    uint8_t flags = wire_get_u8(reader);
    out->stamp = stamp_get(reader);
    out->stamp.is_linked = flags & FLAG_LINKED;
    out->digest.is_known = flags & FLAG_DIGEST;
    out->is_applied = flags & FLAG_APPLIED;
    out->is_opaque = flags & FLAG_OPAQUE;

    struct span digest = wire_get_bytes(reader, out->digest.is_known ? sizeof(out->digest.bytes) : 0);
    memcpy(out->digest.bytes, digest.data, digest.len);
}

static int compare(const void *a, const void *b)
{
    return strcmp(((const struct baseline_record *)a)->path, ((const struct baseline_record *)b)->path);
}

int baseline_read(struct baseline *out, int sandbox_fd, const char *name)
{
    AUTO_BUF struct buf bytes = { 0 };
    int r = file_read(sandbox_fd, name, &bytes, FILE_MAX_BYTES);

    if (r < 0)
        return r;

    struct reader reader = reader_of(buf_span(&bytes));
    bool is_whole = span_is(wire_get_bytes(&reader, strlen(MAGIC)), MAGIC);
    out->format = wire_get_u32(&reader);
    if (is_whole && out->format > FORMAT)
        return -ENOTSUP;
    for (uint32_t left = wire_get_u32(&reader); left && is_whole && !reader.failed; left--) {
        struct baseline_record *record = APPEND(out->records, out->count);

        if (record)
            get_record(&reader, record);
        if (!record || !record->path)
            return -ENOMEM;
        is_whole = out->count == 1 || compare(record - 1, record) < 0;
    }
    if (!is_whole || out->format != FORMAT || reader.failed || reader.rest.len)
        return -EBADMSG;
    out->sorted_count = out->count;
    return 0;
}

int baseline_load(struct baseline *out, int sandbox_fd, struct error *error)
{
    int r = baseline_read(out, sandbox_fd, FILE_NAME);

    if (r == -ENOTSUP)
        return error_refuse(error, "the workspace's baseline has format %u, and this hushbox knows only %d; upgrade it",
                            out->format, FORMAT);
    if (r == -EBADMSG)
        return error_refuse(error, "the workspace's baseline is damaged; " CURE);
    return r < 0 ? error_set(error, r, "read the workspace's baseline%s", errno_is_scarcity(-r) ? "" : "; " CURE) : 0;
}

void baseline_sort(struct baseline *baseline)
{
    SORT(baseline->records, baseline->count, compare);
    baseline->sorted_count = baseline->count;
}

int baseline_write(struct baseline *baseline, int sandbox_fd, const char *name)
{
    AUTO_BUF struct buf bytes = { 0 };
    uint32_t count = 0;

    baseline_sort(baseline);
    for (size_t i = 0; i < baseline->count; i++)
        count += !baseline->records[i].is_dropped;
    buf_add_string(&bytes, MAGIC);
    wire_put_u32(&bytes, FORMAT);
    wire_put_u32(&bytes, count);
    for (size_t i = 0; i < baseline->count; i++)
        if (!baseline->records[i].is_dropped)
            put_record(&bytes, &baseline->records[i]);

    int r = buf_len(&bytes) > FILE_MAX_BYTES ? -EFBIG : buf_status(&bytes);
    return r < 0 ? r : file_replace(sandbox_fd, name, buf_span(&bytes), 0600);
}

int baseline_save(struct baseline *baseline, int sandbox_fd, struct error *error)
{
    int r = baseline_write(baseline, sandbox_fd, FILE_NAME);

    if (r < 0)
        return error_set(error, r, "save the workspace's baseline%s",
                         r == -ENOSPC || r == -EDQUOT ? "; free some space in the store, and try again" : "");
    return 0;
}

void baseline_free(struct baseline *baseline)
{
    while (baseline->count)
        free(baseline->records[--baseline->count].path);
    free(TAKE(baseline->records));
    baseline->sorted_count = 0;
}

/* The place of the first loaded record that is not before `path`. */
static size_t locate(const struct baseline *baseline, const char *path)
{
    return sorted_seek(&(struct baseline_record){ (char *)path }, baseline->records, baseline->sorted_count,
                       sizeof(*baseline->records), compare);
}

struct baseline_record *baseline_find(const struct baseline *baseline, const char *path)
{
    size_t at = locate(baseline, path);

    return at < baseline->sorted_count && strcmp(baseline->records[at].path, path) == 0 ? &baseline->records[at] : NULL;
}

int baseline_put(struct baseline *baseline, const struct baseline_record *record)
{
    struct baseline_record *slot = baseline_find(baseline, record->path);

    if (!slot && baseline->count >= BASELINE_MAX_RECORDS)
        return -E2BIG;

    AUTO_FREE char *path = strdup(record->path);
    if (!path || (!slot && !(slot = APPEND(baseline->records, baseline->count))))
        return -ENOMEM;
    free(slot->path);
    *slot = *record;
    slot->path = TAKE(path);
    return 0;
}

void baseline_drop_below(struct baseline *baseline, const char *path)
{
    char prefix[PATH_MAX + 1];

    snprintf(prefix, sizeof(prefix), "%s/", path);
    for (size_t at = locate(baseline, prefix);
         at < baseline->sorted_count && span_starts(span_of(baseline->records[at].path), prefix); at++)
        baseline->records[at].is_dropped |= !baseline->records[at].is_visited;
}

struct baseline_scan {
    int workspace_fd;
    struct baseline baseline;
    uint64_t safe_ms; /* on clock_wall_ms(): see stamp_raise_safe_time() */
};

static int enter_folder(const struct walk_folder *folder)
{
    (void)folder;
    return helper_is_abandoned() ? -ECANCELED : 0;
}

static int record_entry(struct walk *walk, const struct walk_entry *entry)
{
    struct baseline_scan *scan = walk->context;
    struct baseline_record record = { .path = (char *)walk_relative_path(walk), .stamp = entry->listed->stamp };

    if (strlen(record.path) >= PATH_MAX)
        return 0;
    scan->safe_ms = stamp_raise_safe_time(&record.stamp, scan->safe_ms);
    /* A failure is harmless: without a digest, the stamp decides whether the index has changed. */
    if (S_ISREG(record.stamp.mode) && content_is_index(record.path))
        content_digest(scan->workspace_fd, record.path, &record.stamp, &record.digest);

    int r = baseline_put(&scan->baseline, &record);
    if (r < 0 || !S_ISDIR(record.stamp.mode) || record.stamp.is_mount || entry->folder->depth == WALK_MAX_DEPTH)
        return r;
    r = walk_descend(entry, NULL);
    /* A path with no record counts as added since, which errs towards a conflict. */
    return r == -EACCES || r == -ENOENT || r == -ENOTDIR ? 0 : r;
}

int baseline_scan_run(struct tree_request *request, struct error *error)
{
    struct baseline_scan scan = { .workspace_fd = request->task.workspace_fd };
    AUTO_WALK struct walk walk = { enter_folder, record_entry, &scan, .takes_stamps = true,
                                   .max_entries = BASELINE_MAX_FOLDER_ENTRIES };
    int r = tree_reach_workspace(request, error);

    if (r < 0)
        return r;
    r = walk_tree(&walk, scan.workspace_fd, -1, NULL);
    if (r == -E2BIG)
        r = error_refuse(error, "a :cow workspace may have %d files, and %d in one folder; share less",
                         BASELINE_MAX_RECORDS, BASELINE_MAX_FOLDER_ENTRIES);
    else if (r < 0)
        r = error_set(error, r, "read ./%.200s in the workspace", walk_relative_path(&walk));
    else
        r = baseline_save(&scan.baseline, request->task.folder_fd, error);

    /* The guest starts only after this wait, so it sees any edit of the host's that a stamp would miss. */
    if (r == 0)
        stamp_await_safe_time(scan.safe_ms);
    baseline_free(&scan.baseline);
    return r;
}
