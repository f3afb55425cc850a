#include "workspace/git/objects.h"

#include "base/encoding.h"
#include "base/fd.h"
#include "base/listing.h"
#include "base/path.h"
#include "base/tree.h"
#include "workspace/git/object_format.h"

#include <stdio.h>
#include <zlib.h>

#define PACK_FOLDER_MAX_ENTRIES 20000
#define DELTAS_MAX_DEPTH 4095 /* as in git */
#define TAGS_MAX_DEPTH 16
/* The bytes that one call may read and make: git's usual 50 deltas on a file of 4 MiB fit. */
#define WORK_MAX_BYTES (256 * MIB)
#define LOOSE_HEADER_MAX_BYTES 32

/* Version 2 of a pack's index: a header, 256 running counts, and tables of hashes, checksums and offsets. */
#define INDEX_HEADER "\377tOc\0\0\0\2"
#define INDEX_COUNTS_AT 8
#define INDEX_HASHES_AT (INDEX_COUNTS_AT + 256 * 4)
#define OFFSET_IS_LARGE 0x80000000U

struct git_objects {
    int fd;
    size_t work_left;
    bool has_listed_packs;
    struct listing pack_folder;
    int index_fd, pack_fd; /* of the pack that was used last, which is likely to have the next object too */
};

int git_objects_open(const char *common, struct git_objects **out)
{
    char path[PATH_MAX];
    AUTO_CLOSE int fd =
        path_join(path, common, SPAN("objects")) ? tree_open_real(path, O_PATH | O_DIRECTORY) : -ENAMETOOLONG;

    if (fd < 0)
        return fd;
    if (!(*out = malloc(sizeof(**out))))
        return -ENOMEM;
    **out = (struct git_objects){ .fd = fd_take(&fd), .index_fd = -1, .pack_fd = -1 };
    return 0;
}

void git_objects_free(struct git_objects *objects)
{
    if (!objects)
        return;
    fd_close(&objects->fd);
    fd_close(&objects->index_fd);
    fd_close(&objects->pack_fd);
    listing_free(&objects->pack_folder);
    free(objects);
}

static int open_file(const struct git_objects *objects, const char *path)
{
    AUTO_CLOSE int fd = tree_open(objects->fd, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);

    if (fd < 0 && errno_is_scarcity(-fd))
        return fd;
    return S_ISREG(fd_type(fd)) ? fd_take(&fd) : -ENOENT;
}

static int spend(struct git_objects *objects, size_t bytes)
{
    if (bytes > objects->work_left)
        return -EFBIG;
    objects->work_left -= bytes;
    return 0;
}

/* Replaces `out` with the inflated stream that starts at `offset`. */
static int inflate_at(struct git_objects *objects, int fd, uint64_t offset, size_t max, struct buf *out)
{
    unsigned char input[8 * KIB];
    z_stream stream = { 0 };
    int r = 0, status = Z_OK;

    buf_clear(out);
    if (inflateInit(&stream) != Z_OK)
        return -ENOMEM;
    while (r == 0 && status != Z_STREAM_END) {
        if (stream.avail_in == 0) {
            ssize_t n = pread(fd, input, sizeof(input), (off_t)offset);

            stream.next_in = input;
            stream.avail_in = (uInt)MAX(n, 0);
            offset += stream.avail_in;
        }

        size_t room = MIN(max + 1 - buf_len(out), 64 * KIB), offered = stream.avail_in;
        if (!(stream.next_out = (unsigned char *)buf_reserve(out, room))) {
            r = -ENOMEM;
            break;
        }
        stream.avail_out = (uInt)room;
        status = inflate(&stream, Z_NO_FLUSH);
        buf_commit(out, room - stream.avail_out);
        if (status != Z_OK && status != Z_STREAM_END)
            r = status == Z_MEM_ERROR ? -ENOMEM : -EBADMSG;
        else
            r = buf_len(out) > max ? -EFBIG : spend(objects, offered - stream.avail_in + room - stream.avail_out);
    }
    inflateEnd(&stream);
    return r;
}

static int read_loose(struct git_objects *objects, const struct git_hash *hash, size_t max, struct buf *out)
{
    char digits[2 * GIT_SHA256_BYTES + 1], path[sizeof(digits) + 1];

    hex_encode(digits, git_hash_span(hash));
    snprintf(path, sizeof(path), "%.2s/%s", digits, digits + 2);

    AUTO_CLOSE int fd = open_file(objects, path);
    int r = fd < 0 ? fd : inflate_at(objects, fd, 0, max + LOOSE_HEADER_MAX_BYTES, out);
    if (r < 0)
        return r;

    /* The size in the header needs no check, as the hash covers it. */
    struct span content = buf_span(out), header = span_next(&content, '\0'), name = span_next(&header, ' ');
    for (enum git_type type = GIT_COMMIT; type <= GIT_TAG; type++) {
        if (span_is(name, git_type_name(type))) {
            buf_consume(out, buf_len(out) - content.len);
            return (int)type;
        }
    }
    return -EBADMSG;
}

/* A big-endian number of up to 8 bytes. What the file lacks reads as zeros, which can only lead to a wrong hash. */
static uint64_t read_number(int fd, uint64_t offset, size_t len)
{
    uint8_t bytes[8] = { 0 };
    uint64_t number = 0;

    if (pread(fd, bytes, len, (off_t)offset) < 0)
        return 0;
    for (size_t i = 0; i < len; i++)
        number = number << 8 | bytes[i];
    return number;
}

/* Where the pack has the object; 0 if it does not. */
static uint64_t find_offset(int index_fd, const struct git_hash *hash)
{
    uint64_t first = hash->bytes[0], count = read_number(index_fd, INDEX_HASHES_AT - 4, 4);
    uint64_t low = first ? read_number(index_fd, INDEX_COUNTS_AT + 4 * (first - 1), 4) : 0;
    uint64_t high = read_number(index_fd, INDEX_COUNTS_AT + 4 * first, 4);
    uint64_t offsets_at = INDEX_HASHES_AT + count * (hash->len + 4U);
    uint8_t listed[GIT_SHA256_BYTES];

    while (low < high) {
        uint64_t middle = low + (high - low) / 2;

        if (pread(index_fd, listed, hash->len, (off_t)(INDEX_HASHES_AT + middle * hash->len)) != hash->len)
            return 0;

        int order = memcmp(listed, hash->bytes, hash->len);
        if (order == 0) {
            uint64_t offset = read_number(index_fd, offsets_at + 4 * middle, 4);

            if (offset & OFFSET_IS_LARGE)
                offset = read_number(index_fd, offsets_at + 4 * count + 8 * (offset - OFFSET_IS_LARGE), 8);
            return offset < INT64_MAX / 2 ? offset : 0;
        }
        if (order < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return 0;
}

/* Makes the pack whose index is `name` the current one, if it has the object. */
static int try_pack(struct git_objects *objects, struct span name, const struct git_hash *hash, uint64_t *offset)
{
    char path[sizeof("pack/.pack") + NAME_MAX], header[INDEX_COUNTS_AT];

    snprintf(path, sizeof(path), "pack/%.*s", SPAN_ARG(name));

    AUTO_CLOSE int index_fd = open_file(objects, path);
    if (index_fd < 0)
        return index_fd;
    if (pread(index_fd, header, sizeof(header), 0) != sizeof(header) ||
        memcmp(header, INDEX_HEADER, sizeof(header)) != 0 || !(*offset = find_offset(index_fd, hash)))
        return -ENOENT;
    snprintf(path, sizeof(path), "pack/%.*s.pack", SPAN_ARG(span_without_suffix(name, ".idx")));

    int pack_fd = open_file(objects, path);
    if (pack_fd < 0)
        return pack_fd;
    fd_close(&objects->index_fd);
    fd_close(&objects->pack_fd);
    objects->index_fd = fd_take(&index_fd);
    objects->pack_fd = pack_fd;
    return 0;
}

static int find_pack(struct git_objects *objects, const struct git_hash *hash, uint64_t *offset)
{
    int r;

    if (objects->index_fd >= 0 && (*offset = find_offset(objects->index_fd, hash)))
        return 0;
    if (!objects->has_listed_packs) {
        AUTO_CLOSE int fd = tree_open_folder(objects->fd, "pack");

        listing_free(&objects->pack_folder);
        if ((r = fd < 0 ? fd : listing_read(fd, NULL, 0, PACK_FOLDER_MAX_ENTRIES, &objects->pack_folder)) < 0)
            return errno_is_scarcity(-r) ? r : r == -E2BIG ? -EFBIG : -ENOENT;
        objects->has_listed_packs = true;
    }
    FOR_EACH (const struct listed, file, objects->pack_folder.items, objects->pack_folder.count)
        if (span_ends(span_of(file->name), ".idx") &&
            (r = try_pack(objects, span_of(file->name), hash, offset)) != -ENOENT)
            return r;
    return -ENOENT;
}

/* Lists where the data starts of the object at `offset` and of each base below it. Returns the type of the last. */
static int list_chain(const struct git_objects *objects, uint64_t offset, size_t hash_len, uint64_t **chain,
                      size_t *count)
{
    char bytes[GIT_PACKED_HEADER_MAX_BYTES];

    while (offset && *count <= DELTAS_MAX_DEPTH) {
        ssize_t n = pread(objects->pack_fd, bytes, sizeof(bytes), (off_t)offset);
        size_t len = (size_t)MAX(n, 0);
        struct reader reader = reader_of(span_make(bytes, len));
        struct git_packed_header header = git_packed_header_get(&reader, hash_len);

        if (reader.failed)
            break;
        if (header.size > GIT_OBJECT_MAX_BYTES)
            return -EFBIG;
        if (!PUSH(*chain, *count, offset + len - reader.rest.len))
            return -ENOMEM;
        if (header.type == GIT_DELTA_BY_OFFSET)
            offset -= MIN(header.base_distance, offset);
        else if (header.type == GIT_DELTA_BY_HASH)
            offset = find_offset(objects->index_fd, &header.base);
        else
            return (int)header.type;
    }
    return -EBADMSG;
}

static int read_packed(struct git_objects *objects, const struct git_hash *hash, struct buf *out)
{
    AUTO_BUF struct buf delta = { 0 };
    AUTO_BUF struct buf other = { 0 };
    AUTO_FREE uint64_t *chain = NULL;
    size_t count = 0;
    uint64_t offset = 0;
    int r = find_pack(objects, hash, &offset);
    int type = r < 0 ? r : list_chain(objects, offset, hash->len, &chain, &count);

    if (type < 0 || count == 0)
        return type;
    r = inflate_at(objects, objects->pack_fd, chain[--count], GIT_OBJECT_MAX_BYTES, out);
    while (r == 0 && count) {
        struct buf base = *out;

        *out = other;
        other = base;
        buf_clear(out);
        if ((r = inflate_at(objects, objects->pack_fd, chain[--count], GIT_OBJECT_MAX_BYTES, &delta)) == 0 &&
            (r = git_delta_apply(buf_span(&other), buf_span(&delta), GIT_OBJECT_MAX_BYTES, out)) == 0)
            r = spend(objects, buf_len(out));
    }
    return r < 0 ? r : type;
}

static int read_object(struct git_objects *objects, const struct git_hash *hash, size_t max, struct buf *out)
{
    max = MIN(max, GIT_OBJECT_MAX_BYTES);

    /* Git's own order, which decides where a guest has left two versions. */
    int r = hash->len ? read_packed(objects, hash, out) : -EBADMSG;
    if (r == -ENOENT)
        r = read_loose(objects, hash, max, out);
    if (r >= 0 && buf_len(out) > max)
        r = -EFBIG;
    if (r >= 0) {
        struct git_hash found = git_hash_object((enum git_type)r, buf_span(out), hash->len);

        r = git_hash_equal(&found, hash) ? r : -EBADMSG;
    }
    if (r < 0)
        buf_clear(out);
    return r;
}

int git_objects_read(struct git_objects *objects, const struct git_hash *hash, size_t max, struct buf *out)
{
    objects->work_left = WORK_MAX_BYTES;
    return read_object(objects, hash, max, out);
}

int git_objects_find_tree(struct git_objects *objects, const struct git_hash *hash, struct git_hash *out)
{
    AUTO_BUF struct buf content = { 0 };

    objects->work_left = WORK_MAX_BYTES;
    *out = *hash;
    for (int i = 0; i < TAGS_MAX_DEPTH; i++) {
        int type = read_object(objects, out, GIT_OBJECT_MAX_BYTES, &content);

        if (type < 0 || type == GIT_BLOB)
            return type < 0 ? type : -ENOTDIR;
        if (type != GIT_TREE)
            *out = git_object_target((enum git_type)type, buf_span(&content));
        if (type != GIT_TAG)
            return out->len ? 0 : -EBADMSG;
    }
    return -EFBIG;
}

int git_objects_find_path(struct git_objects *objects, const struct git_hash *tree, struct span path,
                          struct git_hash *out)
{
    AUTO_BUF struct buf content = { 0 };
    struct git_tree_entry entry = { .mode = S_IFDIR, .hash = *tree };

    objects->work_left = WORK_MAX_BYTES;
    FOR_EACH_PART (name, path, '/') {
        if (!S_ISDIR(entry.mode))
            return 0;

        int r = read_object(objects, &entry.hash, GIT_OBJECT_MAX_BYTES, &content);
        if (r != GIT_TREE)
            return r < 0 ? r : -EBADMSG;

        struct span rest = buf_span(&content);
        while ((r = git_tree_next(&rest, tree->len, &entry)) > 0 && !span_equal(entry.name, name))
            continue;
        if (r <= 0)
            return r;
    }
    *out = entry.hash;
    return (int)entry.mode;
}
