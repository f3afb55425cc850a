/* An index that git might read otherwise than this code does counts as harmful. */
#include "workspace/git/vet_index.h"

#include "base/fd.h"
#include "base/listing.h"
#include "base/path.h"
#include "base/tree.h"
#include "workspace/git/folders.h"
#include "workspace/git/hash.h"
#include "workspace/git/index.h"

#define FLAG_EXTENDED 0x4000
#define KNOWN_EXTENDED_FLAGS 0x6000
#define ENTRY_STATUS_BYTES 40
#define FOLDER_MAX_ENTRIES 10000
#define FLAG_NAME_LEN ((size_t)0xfff)
/* Of the extension that says where the entries end, without its hash. */
#define END_MARK_BYTES 12

/* A sparse index has folders, which end in a slash, and a split one has entries with no path. */
static bool stays_in_tree(struct span path)
{
    while (path.len) {
        struct span name = span_next(&path, '/');

        if (!name.len || (name.data[0] == '.' && span_among_nocase(name, ". .. .git")))
            return false;
    }
    return true;
}

/* Git goes by the length in the flags, and reads a count of bytes to strip however long that is. */
static bool is_unambiguous(const struct git_index *index)
{
    const char *start = index->hash.data + index->hash.len;
    struct reader reader = reader_of(span_make(start, (size_t)(index->reader.rest.data - start)));
    uint16_t flags = wire_get_u16(&reader);

    if (flags & FLAG_EXTENDED)
        wire_get_u16(&reader);
    if (index->version == 4 && (wire_get_u8(&reader) & 0x80) && (wire_get_u8(&reader) & 0x80))
        return false;
    return (flags & FLAG_NAME_LEN) == MIN(buf_len(&index->path), FLAG_NAME_LEN);
}

static bool take_entries(struct git_index *index)
{
    while (index->left)
        if (!git_index_next(index) || !is_unambiguous(index) || !stays_in_tree(buf_span(&index->path)))
            return false;
    return true;
}

/* With a table of offsets, git's threads read the entries from wherever that says. `left` is how many there may be. */
static bool are_blocks_harmless(struct span bytes, size_t hash_len, struct span table, uint32_t left)
{
    struct reader reader = reader_of(table);
    size_t end = 0;

    for (wire_get_u32(&reader); reader.rest.len;) {
        AUTO(git_index_free) struct git_index block = { 0 };
        uint32_t offset = wire_get_u32(&reader), count = wire_get_u32(&reader);

        if (reader.failed || offset < end || offset > bytes.len || count > left)
            return false;
        git_index_begin(&block, bytes, hash_len);
        block.reader = reader_of(span_skip(bytes, offset));
        block.left = count;
        if (!take_entries(&block))
            return false;
        left -= count;
        end = bytes.len - block.reader.rest.len;
    }
    return true;
}

/* Git looks for this mark at a fixed distance from the end, and then for extensions where it points. */
static bool has_false_end_at(struct span bytes, size_t distance, size_t entries_end)
{
    struct reader reader = reader_of(span_skip(bytes, bytes.len - MIN(bytes.len, distance)));

    if (!span_is(wire_get_bytes(&reader, 4), "EOIE"))
        return false;
    wire_get_u32(&reader);
    return wire_get_u32(&reader) != entries_end;
}

static bool has_false_end(struct span bytes, size_t hash_len, size_t entries_end)
{
    return has_false_end_at(bytes, END_MARK_BYTES + GIT_SHA1_BYTES + hash_len, entries_end) ||
           has_false_end_at(bytes, END_MARK_BYTES + 2 * hash_len, entries_end);
}

static bool is_harmless_as(struct span bytes, size_t hash_len)
{
    AUTO(git_index_free) struct git_index index = { 0 };

    git_index_begin(&index, bytes, hash_len);

    uint32_t count = index.left;
    if (!take_entries(&index))
        return false;

    size_t end = bytes.len - index.reader.rest.len;
    if (has_false_end(bytes, hash_len, end))
        return false;
    while (index.reader.rest.len > hash_len && !index.reader.failed) {
        bool is_table = span_is(wire_get_bytes(&index.reader, 4), "IEOT");
        struct span body = wire_get_blob(&index.reader);

        /* Git uses the first. */
        if (is_table)
            return !index.reader.failed && are_blocks_harmless(bytes, hash_len, body, count);
    }
    return !index.reader.failed && index.reader.rest.len == hash_len;
}

enum misreading {
    MISREAD_HARMLESS,
    MISREAD_HARMFUL,
    MISREAD_FATAL, /* git gives up, and uses no entry */
};

/* Takes an entry as git does from bytes that are none: it checks few things, and not where the file ends. */
static enum misreading misread_entry(struct reader *reader, uint32_t version, size_t hash_len, bool is_first,
                                     struct buf *path)
{
    size_t before = reader->rest.len, kept = 0;

    wire_get_bytes(reader, ENTRY_STATUS_BYTES + hash_len);

    uint16_t flags = wire_get_u16(reader);
    if ((flags & FLAG_EXTENDED) && (wire_get_u16(reader) & ~KNOWN_EXTENDED_FLAGS))
        return MISREAD_FATAL;
    if (version == 4) {
        size_t stripped = git_index_get_stripped_len(reader);

        /* That may have stopped short of the count's end. */
        if (!reader->failed && (reader->rest.data[-1] & 0x80))
            return MISREAD_HARMFUL;
        if (!is_first && stripped > buf_len(path))
            return MISREAD_FATAL;
        kept = is_first ? 0 : buf_len(path) - stripped;
    }
    if (reader->failed)
        return MISREAD_HARMLESS;

    size_t len = flags & FLAG_NAME_LEN;
    if (len == FLAG_NAME_LEN)
        len = kept + strnlen(reader->rest.data, reader->rest.len);
    if (len < kept)
        return MISREAD_HARMFUL;
    buf_truncate(path, kept);
    buf_add(path, span_head(reader->rest, len - kept));
    wire_get_bytes(reader, len - kept);
    wire_get_bytes(reader, version == 4 ? 1 : 8 - (before - reader->rest.len) % 8);
    return !path->failed && stays_in_tree(span_of(buf_string(path))) ? MISREAD_HARMLESS : MISREAD_HARMFUL;
}

/*
 * Whether an index of the other hash gives git no harmful path. One can be made to be sound under both. This errs now
 * and then on an honest one, by chance, so it is asked only while a repository's hash is unsettled.
 */
static bool is_harmless_misread_as(struct span bytes, size_t hash_len)
{
    struct reader reader = reader_of(span_skip(bytes, 4));
    uint32_t version = wire_get_u32(&reader), count = wire_get_u32(&reader);
    AUTO_BUF struct buf path = { 0 };
    bool is_harmless = true;

    if (has_false_end(bytes, hash_len, SIZE_MAX))
        return false;
    for (uint32_t i = 0; i < count && !reader.failed && (is_harmless || version != 4); i++) {
        enum misreading result = misread_entry(&reader, version, hash_len, i == 0, &path);

        if (result == MISREAD_FATAL)
            return true;
        is_harmless &= result == MISREAD_HARMLESS;
    }
    return is_harmless;
}

static bool is_safe_as(struct span bytes, size_t hash_len)
{
    size_t other_len = hash_len == GIT_SHA1_BYTES ? GIT_SHA256_BYTES : GIT_SHA1_BYTES;

    return !span_starts(bytes, "DIRC") || is_harmless_as(bytes, hash_len) ||
           (is_harmless_as(bytes, other_len) && is_harmless_misread_as(bytes, hash_len));
}

bool vet_index_is_harmless(const char *dir, struct span bytes)
{
    /* Git reads no entry of anything else. */
    if (!span_starts(bytes, "DIRC"))
        return true;

    /* A repository that is being copied may not have its config yet. */
    int hash_len = git_folders_hash_len_in(dir);
    if (hash_len == -ENOENT)
        return is_safe_as(bytes, GIT_SHA1_BYTES);
    return hash_len > 0 && is_harmless_as(bytes, (size_t)hash_len);
}

int vet_index_file(const char *dir, int fd)
{
    AUTO_BUF struct buf bytes = { 0 };
    int r = fd < 0 ? fd : fd_read_all(fd, &bytes, GIT_INDEX_MAX_BYTES);

    return r == -EFBIG ? 0 : r < 0 ? r : vet_index_is_harmless(dir, buf_span(&bytes));
}

static int list_folder(const char *dir, struct listing *out)
{
    AUTO_CLOSE int fd = tree_open_real(dir, O_RDONLY | O_DIRECTORY | O_NONBLOCK);
    int r = fd < 0 ? fd : listing_read(fd, NULL, 0, FOLDER_MAX_ENTRIES, out);

    return r == -ENOENT || r == -ENOTDIR ? 0 : r;
}

static bool has_safe_indexes(const char *dir, size_t hash_len)
{
    AUTO_LISTING struct listing listing = { 0 };

    if (list_folder(dir, &listing) < 0)
        return false;
    FOR_EACH (const struct listed, item, listing.items, listing.count) {
        AUTO_BUF struct buf bytes = { 0 };
        struct span name = span_of(item->name);

        if (span_among_nocase(span_until(name, "."), "index sharedindex") && !span_ends(name, ".lock") &&
            (git_folders_read_file(dir, item->name, &bytes, GIT_INDEX_MAX_BYTES) < 0 ||
             !is_safe_as(buf_span(&bytes), hash_len)))
            return false;
    }
    return true;
}

bool vet_index_allows_hash(const char *dir, size_t hash_len)
{
    AUTO_LISTING struct listing records = { 0 };
    char folder[PATH_MAX], record[PATH_MAX];

    if (!has_safe_indexes(dir, hash_len) || !path_join(folder, dir, SPAN("worktrees")) ||
        list_folder(folder, &records) < 0)
        return false;
    FOR_EACH (const struct listed, item, records.items, records.count)
        if (!path_join(record, folder, span_of(item->name)) || !has_safe_indexes(record, hash_len))
            return false;
    return true;
}
