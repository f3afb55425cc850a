#include "workspace/git/index_file.h"

#include "base/encoding.h"
#include "base/fd.h"
#include "workspace/git/folders.h"
#include "workspace/git/index.h"

#define WINDOW_BYTES (64 * KIB)
#define ENTRY_MAX_BYTES (PATH_MAX + 128)
#define EXTENSIONS_MAX_COUNT 64
#define LINK_MAX_BYTES (4 * MIB)
#define REPLACEMENTS_MAX_COUNT 500000
#define SHARED_PREFIX "sharedindex."

struct index_stream {
    int fd;
    int failure;
    uint64_t size, end; /* of the file, and of the window in it */
    struct buf window;
    struct git_index index;
};

static void close_stream(struct index_stream *stream)
{
    buf_free(&stream->window);
    git_index_free(&stream->index);
}

static int read_at(int fd, uint64_t offset, size_t len, struct buf *out)
{
    char *room = buf_reserve(out, len);
    ssize_t n = room ? pread(fd, room, len, (off_t)offset) : 0;

    if (n < 0)
        return -errno;
    if (!room || (size_t)n < len)
        return room ? -EBADMSG : -ENOMEM;
    buf_commit(out, len);
    return 0;
}

static int refill(struct index_stream *stream)
{
    struct span *rest = &stream->index.reader.rest;
    size_t len = (size_t)MIN(stream->size - stream->end, WINDOW_BYTES);

    if (rest->len >= ENTRY_MAX_BYTES || len == 0)
        return 0;
    buf_consume(&stream->window, buf_len(&stream->window) - rest->len);

    int r = read_at(stream->fd, stream->end, len, &stream->window);
    stream->end += len;
    *rest = buf_span(&stream->window);
    return r;
}

static int open_stream(int fd, size_t hash_len, struct index_stream *stream)
{
    struct stat status;

    if (fstat(fd, &status) < 0)
        return -errno;
    stream->fd = fd;
    stream->size = (uint64_t)status.st_size;
    if (stream->size > GIT_INDEX_MAX_BYTES)
        return -EFBIG;

    int r = refill(stream);
    if (r < 0)
        return r;
    git_index_begin(&stream->index, buf_span(&stream->window), hash_len);
    return span_starts(buf_span(&stream->window), "DIRC") && stream->index.version >= 2 && stream->index.version <= 4
               ? 0
               : -EBADMSG;
}

static bool next_entry(struct index_stream *stream, struct git_listed *out)
{
    struct git_index *index = &stream->index;

    if (index->left == 0 || (stream->failure = refill(stream)) < 0)
        return false;
    if (!git_index_next(index)) {
        stream->failure = index->path.failed ? -ENOMEM : -EBADMSG;
        return false;
    }
    *out = (struct git_listed){ buf_string(&index->path),         index->mode, index->stage, index->is_intended,
                                git_hash_from_bytes(index->hash), index->marks };
    return true;
}

/* After the last entry: reads the extension that a split index has, if this is one. */
static int read_link(const struct index_stream *stream, struct buf *out)
{
    AUTO_BUF struct buf header = { 0 };
    uint64_t offset = stream->end - stream->index.reader.rest.len;

    for (size_t i = 0; offset + 8 + stream->index.hash_len <= stream->size; i++) {
        buf_clear(&header);

        int r = i < EXTENSIONS_MAX_COUNT ? read_at(stream->fd, offset, 8, &header) : -EBADMSG;
        if (r < 0)
            return r;

        struct reader reader = reader_of(buf_span(&header));
        bool is_link = span_is(wire_get_bytes(&reader, 4), "link");
        uint32_t len = wire_get_u32(&reader);
        if (is_link)
            return len > LINK_MAX_BYTES ? -EFBIG : read_at(stream->fd, offset + 8, len, out);
        offset += 8 + (uint64_t)len;
    }
    return 0;
}

/* Git's compressed bitmap: each marker word gives a run of equal words, and the count of plain words that follow. */
struct ewah_bitmap {
    struct reader words;
    uint64_t word, run_words, plain_words;
    bool run_bit;
    unsigned bits_left;
};

static struct ewah_bitmap get_bitmap(struct reader *reader)
{
    wire_get_u32(reader); /* the count of bits */

    struct ewah_bitmap bitmap = { .words = reader_of(wire_get_bytes(reader, 8 * (size_t)wire_get_u32(reader))) };
    wire_get_u32(reader); /* where the last marker is */
    return bitmap;
}

static bool next_bit(struct ewah_bitmap *bitmap)
{
    if (bitmap->bits_left == 0) {
        while (!bitmap->run_words && !bitmap->plain_words && bitmap->words.rest.len >= 8) {
            uint64_t marker = wire_get_u64(&bitmap->words);

            bitmap->run_bit = marker & 1;
            bitmap->run_words = (uint32_t)(marker >> 1);
            bitmap->plain_words = marker >> 33;
        }
        if (bitmap->run_words) {
            bitmap->run_words--;
            bitmap->word = bitmap->run_bit ? UINT64_MAX : 0;
        } else if (bitmap->plain_words) {
            bitmap->plain_words--;
            bitmap->word = wire_get_u64(&bitmap->words);
        } else {
            return false;
        }
        bitmap->bits_left = 64;
    }
    return bitmap->word >> (64 - bitmap->bits_left--) & 1;
}

/* Shows the shared index's entries, less those that `link` deletes, and with `replacements` for those it replaces. */
static int walk_shared(const char *dir, size_t hash_len, struct span link, const struct git_listed *replacements,
                       size_t replacement_count, git_index_visitor *visit, void *context)
{
    static const uint8_t no_hash[GIT_SHA256_BYTES];
    AUTO(close_stream) struct index_stream shared = { 0 };
    char name[sizeof(SHARED_PREFIX) + 2 * sizeof(no_hash)] = SHARED_PREFIX;
    struct reader reader = reader_of(link);
    struct span hash = wire_get_bytes(&reader, hash_len);
    struct git_listed entry;
    size_t replaced_count = 0;

    if (reader.failed)
        return -EBADMSG;
    if (span_equal(hash, span_make(no_hash, hash_len)))
        return 0;
    hex_encode(name + strlen(SHARED_PREFIX), hash);

    struct ewah_bitmap deleted = get_bitmap(&reader), replaced = get_bitmap(&reader);
    AUTO_CLOSE int fd = git_folders_open_file(dir, name);
    int r = fd < 0 ? fd : open_stream(fd, hash_len, &shared);
    while (r >= 0 && next_entry(&shared, &entry)) {
        const char *path = entry.path;

        if (next_bit(&replaced)) {
            if (replaced_count == replacement_count)
                return -EBADMSG;
            entry = replacements[replaced_count++];
            entry.path = path;
        }
        if (!next_bit(&deleted))
            r = visit(context, &entry);
    }
    return r < 0 ? r : shared.failure;
}

int git_index_file_walk(int fd, const char *dir, size_t hash_len, git_index_visitor *visit, void *context)
{
    AUTO(close_stream) struct index_stream stream = { 0 };
    AUTO_FREE struct git_listed *replacements = NULL;
    AUTO_BUF struct buf link = { 0 };
    struct git_listed entry;
    size_t replacement_count = 0;
    int r = open_stream(fd, hash_len, &stream);

    while (r >= 0 && next_entry(&stream, &entry)) {
        if (entry.path[0])
            r = visit(context, &entry);
        else if (replacement_count == REPLACEMENTS_MAX_COUNT)
            r = -EFBIG;
        else if (!PUSH(replacements, replacement_count, entry))
            r = -ENOMEM;
    }
    if (r < 0 || (r = stream.failure) < 0 || (r = read_link(&stream, &link)) < 0 || !buf_len(&link))
        return r;
    return walk_shared(dir, hash_len, buf_span(&link), replacements, replacement_count, visit, context);
}

/* A sum, as the entries come in no set order. */
static int add_to_digest(void *context, const struct git_listed *entry)
{
    const uint32_t facts[] = { entry->mode, entry->stage, entry->marks };
    uint64_t hash = span_hash(SPAN_HASH_START, span_of(entry->path));

    hash = span_hash(hash, span_make(facts, sizeof(facts)));
    *(uint64_t *)context += span_hash(hash, span_make(entry->hash.bytes, entry->hash.len));
    return 0;
}

uint32_t git_index_file_digest(const char *dir, const char *name)
{
    static const struct path_rules no_bounds; /* nothing that is read here reaches a guest */
    struct git_folders folders;
    char tree[PATH_MAX];
    uint64_t sum = 0;
    int hash_len;

    if (git_folders_tree_of(dir, tree) < 0 || git_folders_open(&no_bounds, tree, &folders) < 0 ||
        strcmp(folders.dir, dir) != 0 || (hash_len = git_folders_hash_len_of(folders.common)) < 0)
        return 0;

    AUTO_CLOSE int fd = git_folders_open_file(dir, name);
    if (fd < 0 || git_index_file_walk(fd, dir, (size_t)hash_len, add_to_digest, &sum) < 0)
        return 0;
    return MAX((uint32_t)(sum ^ sum >> 32), 1U);
}
