#include "workspace/git/object_format.h"

#define MORE 0x80
#define DELTA_COPY 0x80
#define DELTA_DEFAULT_COPY_BYTES 0x10000
#define MODE_MAX_DIGITS 7

/* Seven bits to a byte, the lowest first, from bit `shift` on. */
static uint64_t get_size(struct reader *reader, unsigned shift)
{
    uint64_t size = 0;

    for (uint8_t byte = MORE; byte & MORE; shift += 7) {
        if (shift > 56) {
            reader->failed = true;
            return 0;
        }
        byte = wire_get_u8(reader);
        size |= (uint64_t)(byte & ~MORE) << shift;
    }
    return size;
}

static uint64_t get_distance(struct reader *reader)
{
    uint8_t byte = wire_get_u8(reader);
    uint64_t distance = byte & 0x7f;

    while ((byte & MORE) && distance < 1ULL << 48) {
        byte = wire_get_u8(reader);
        distance = (distance + 1) << 7 | (byte & 0x7f);
    }
    reader->failed |= (byte & MORE) || distance == 0;
    return distance;
}

struct git_packed_header git_packed_header_get(struct reader *reader, size_t hash_len)
{
    uint8_t first = wire_get_u8(reader);
    struct git_packed_header header = { .type = first >> 4 & 7, .size = first & 0x0f };

    if (first & MORE)
        header.size |= get_size(reader, 4);
    if (header.type == GIT_DELTA_BY_OFFSET)
        header.base_distance = get_distance(reader);
    else if (header.type == GIT_DELTA_BY_HASH)
        header.base = git_hash_from_bytes(wire_get_bytes(reader, hash_len));
    else if (header.type < GIT_COMMIT || header.type > GIT_TAG)
        reader->failed = true;
    return header;
}

/* A number of `count` bytes, the lowest first, of which those whose bit in `present` is clear are left out. */
static size_t get_sparse_number(struct reader *reader, unsigned present, unsigned count)
{
    size_t number = 0;

    for (unsigned i = 0; i < count; i++)
        if (present >> i & 1)
            number |= (size_t)wire_get_u8(reader) << 8 * i;
    return number;
}

int git_delta_apply(struct span base, struct span delta, size_t max, struct buf *out)
{
    struct reader reader = reader_of(delta);
    uint64_t base_size = get_size(&reader, 0), size = get_size(&reader, 0);

    if (reader.failed || base_size != base.len)
        return -EBADMSG;
    if (size > max)
        return -EFBIG;
    if (!buf_reserve(out, (size_t)size))
        return -ENOMEM;
    while (reader.rest.len) {
        uint8_t command = wire_get_u8(&reader);
        size_t len = command;
        struct span bytes;

        if (command & DELTA_COPY) {
            size_t offset = get_sparse_number(&reader, command, 4);

            if ((len = get_sparse_number(&reader, command >> 4, 3)) == 0)
                len = DELTA_DEFAULT_COPY_BYTES;
            bytes = span_head(span_skip(base, offset), len);
        } else {
            bytes = wire_get_bytes(&reader, len);
        }
        if (reader.failed || len == 0 || bytes.len != len || len > size - buf_len(out))
            return -EBADMSG;
        buf_add(out, bytes);
    }
    return buf_len(out) == size ? 0 : -EBADMSG;
}

int git_tree_next(struct span *tree, size_t hash_len, struct git_tree_entry *out)
{
    if (tree->len == 0)
        return 0;

    struct span mode = span_next(tree, ' ');
    out->name = span_next(tree, '\0');
    if (mode.len == 0 || out->name.len == 0 || tree->len < hash_len)
        return -EBADMSG;
    /* Git takes any number of leading zeros. */
    span_eat_all(&mode, "0");
    out->mode = 0;
    for (size_t i = 0; i < mode.len; i++) {
        if (i == MODE_MAX_DIGITS || mode.data[i] < '0' || mode.data[i] > '7')
            return -EBADMSG;
        out->mode = out->mode << 3 | (uint32_t)(mode.data[i] - '0');
    }
    out->hash = git_hash_from_bytes(span_head(*tree, hash_len));
    *tree = span_skip(*tree, hash_len);
    return 1;
}

struct git_hash git_object_target(enum git_type type, struct span content)
{
    bool names_one =
        (type == GIT_COMMIT && span_eat(&content, "tree ")) || (type == GIT_TAG && span_eat(&content, "object "));

    return git_hash_from_hex(names_one ? span_next(&content, '\n') : SPAN(""));
}
