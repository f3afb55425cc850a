#include "workspace/git/index.h"

#include <limits.h>

#define FLAG_ASSUMED_UNCHANGED 0x8000
#define FLAG_EXTENDED 0x4000
#define FLAG_STAGE_SHIFT 12
#define EXTENDED_FLAG_INTENDED 0x2000

void git_index_begin(struct git_index *index, struct span bytes, size_t hash_len)
{
    *index = (struct git_index){ .reader = reader_of(bytes), .hash_len = hash_len };

    bool is_index = span_is(wire_get_bytes(&index->reader, 4), "DIRC");
    index->version = wire_get_u32(&index->reader);
    if (is_index && index->version >= 2 && index->version <= 4)
        index->left = wire_get_u32(&index->reader);
}

size_t git_index_get_stripped_len(struct reader *reader)
{
    uint8_t byte = wire_get_u8(reader);
    size_t value = byte & 0x7f;

    while ((byte & 0x80) && value < PATH_MAX) {
        byte = wire_get_u8(reader);
        value = (value + 1) << 7 | (byte & 0x7f);
    }
    return value;
}

bool git_index_next(struct git_index *index)
{
    struct reader *reader = &index->reader;
    size_t before = reader->rest.len;

    if (index->left == 0)
        return false;
    index->left--;
    wire_get_bytes(reader, 24); /* times, device and inode */
    index->mode = wire_get_u32(reader);
    wire_get_bytes(reader, 12); /* owner and size */
    index->hash = wire_get_bytes(reader, index->hash_len);

    uint16_t flags = wire_get_u16(reader);
    index->stage = flags >> FLAG_STAGE_SHIFT & 3;
    index->marks =
        (uint32_t)(flags & FLAG_ASSUMED_UNCHANGED) << 16 | (flags & FLAG_EXTENDED ? wire_get_u16(reader) : 0);
    index->is_intended = index->marks & EXTENDED_FLAG_INTENDED;

    size_t stripped = index->version == 4 ? git_index_get_stripped_len(reader) : buf_len(&index->path);
    buf_truncate(&index->path, buf_len(&index->path) - MIN(stripped, buf_len(&index->path)));
    buf_add(&index->path, wire_get_bytes(reader, strnlen(reader->rest.data, reader->rest.len)));
    wire_get_bytes(reader, index->version == 4 ? 1 : 8 - (before - reader->rest.len) % 8);
    return !reader->failed && !index->path.failed && buf_len(&index->path) < PATH_MAX;
}

void git_index_free(struct git_index *index)
{
    buf_free(&index->path);
}
