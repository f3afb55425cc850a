/* An index that git might read otherwise than this code does counts as harmful. */
#include "workspace/git/vet_index.h"

#include "base/fd.h"
#include "base/path.h"
#include "workspace/git/folders.h"
#include "workspace/git/hash.h"
#include "workspace/git/index.h"

#define FLAG_EXTENDED 0x4000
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
static bool has_false_end(struct span bytes, size_t distance, size_t entries_end)
{
    struct reader reader = reader_of(span_skip(bytes, bytes.len - MIN(bytes.len, distance)));

    if (!span_is(wire_get_bytes(&reader, 4), "EOIE"))
        return false;
    wire_get_u32(&reader);
    return wire_get_u32(&reader) != entries_end;
}

static bool is_harmless_as(struct span bytes, size_t hash_len)
{
    AUTO(git_index_free) struct git_index index = { 0 };

    git_index_begin(&index, bytes, hash_len);

    uint32_t count = index.left;
    if (!take_entries(&index))
        return false;

    size_t end = bytes.len - index.reader.rest.len;
    if (has_false_end(bytes, END_MARK_BYTES + GIT_SHA1_BYTES + hash_len, end) ||
        has_false_end(bytes, END_MARK_BYTES + 2 * hash_len, end))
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

bool vet_index_is_harmless(const char *dir, struct span bytes)
{
    /* Git reads no entry of anything else. */
    if (!span_starts(bytes, "DIRC"))
        return true;

    /* A repository that is being copied may not have its config yet. */
    int hash_len = git_folders_hash_len_in(dir);
    if (hash_len == -ENOENT)
        return is_harmless_as(bytes, GIT_SHA1_BYTES) || is_harmless_as(bytes, GIT_SHA256_BYTES);
    return hash_len > 0 && is_harmless_as(bytes, (size_t)hash_len);
}

int vet_index_file(const char *dir, int fd)
{
    AUTO_BUF struct buf bytes = { 0 };
    int r = fd < 0 ? fd : fd_read_all(fd, &bytes, GIT_INDEX_MAX_BYTES);

    return r == -EFBIG ? 0 : r < 0 ? r : vet_index_is_harmless(dir, buf_span(&bytes));
}
