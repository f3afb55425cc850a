/* The file is MAGIC, the format and the count in 32 bits each, then the records in the order of their paths. */
#include "workspace/review/baseline.h"

#include "base/fd.h"
#include "base/wire.h"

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
    wire_put_u32(out, record->stamp.mode);
    wire_put_u64(out, record->stamp.inode);
    wire_put_u64(out, record->stamp.size);
    wire_put_u64(out, record->stamp.modified_ns);
    wire_put_u64(out, record->stamp.changed_ns);
    if (record->digest.is_known)
        buf_add(out, span_make(record->digest.bytes, sizeof(record->digest.bytes)));
}

static void get_record(struct reader *reader, struct baseline_record *out)
{
    out->path = span_dup(wire_get_blob(reader));

    uint8_t flags = wire_get_u8(reader);
    out->stamp.is_linked = flags & FLAG_LINKED;
    out->digest.is_known = flags & FLAG_DIGEST;
    out->is_applied = flags & FLAG_APPLIED;
    out->is_opaque = flags & FLAG_OPAQUE;
    out->stamp.mode = wire_get_u32(reader);
    out->stamp.inode = wire_get_u64(reader);
    out->stamp.size = wire_get_u64(reader);
    out->stamp.modified_ns = wire_get_u64(reader);
    out->stamp.changed_ns = wire_get_u64(reader);

    struct span digest = wire_get_bytes(reader, out->digest.is_known ? sizeof(out->digest.bytes) : 0);
    memcpy(out->digest.bytes, digest.data, digest.len);
}

static int compare(const void *a, const void *b)
{
    return strcmp(((const struct baseline_record *)a)->path, ((const struct baseline_record *)b)->path);
}

static int read_records(struct baseline *out, int sandbox_fd, const char *name, uint32_t *format)
{
    AUTO_BUF struct buf bytes = { 0 };
    int r = file_read(sandbox_fd, name, &bytes, FILE_MAX_BYTES);

    if (r < 0)
        return r;

    struct reader reader = reader_of(buf_span(&bytes));
    bool is_whole = span_is(wire_get_bytes(&reader, strlen(MAGIC)), MAGIC);
    *format = wire_get_u32(&reader);
    if (is_whole && *format > FORMAT)
        return -ENOTSUP;
    for (uint32_t left = wire_get_u32(&reader); left && is_whole && !reader.failed; left--) {
        struct baseline_record *record = APPEND(out->records, out->count);

        if (record)
            get_record(&reader, record);
        if (!record || !record->path)
            return -ENOMEM;
        is_whole = out->count == 1 || compare(record - 1, record) < 0;
    }
    if (!is_whole || *format != FORMAT || reader.failed || reader.rest.len)
        return -EBADMSG;
    out->sorted_count = out->count;
    return 0;
}

int baseline_read(struct baseline *out, int sandbox_fd, const char *name)
{
    return read_records(out, sandbox_fd, name, &(uint32_t){ 0 });
}

int baseline_load(struct baseline *out, int sandbox_fd, struct error *error)
{
    uint32_t format = 0;
    int r = read_records(out, sandbox_fd, FILE_NAME, &format);

    if (r == -ENOTSUP)
        return error_refuse(error, "the workspace's baseline has format %u, and this hushbox knows only %d; upgrade it",
                            format, FORMAT);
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
    size_t low = 0, high = baseline->sorted_count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (strcmp(baseline->records[middle].path, path) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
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
