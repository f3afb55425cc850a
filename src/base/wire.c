#include "base/wire.h"

struct span wire_get_bytes(struct reader *reader, size_t len)
{
    if (reader->failed || len > reader->rest.len) {
        reader->failed = true;
        reader->rest = SPAN("");
        return SPAN("");
    }
    struct span bytes = span_head(reader->rest, len);
    reader->rest = span_skip(reader->rest, len);
    return bytes;
}

static uint64_t get_number(struct reader *reader, size_t size)
{
    struct span bytes = wire_get_bytes(reader, size);
    uint64_t value = 0;

    for (size_t i = 0; i < bytes.len; i++)
        value = value << 8 | (uint8_t)bytes.data[i];
    return value;
}

uint8_t wire_get_u8(struct reader *reader)
{
    return (uint8_t)get_number(reader, 1);
}

uint16_t wire_get_u16(struct reader *reader)
{
    return (uint16_t)get_number(reader, 2);
}

uint32_t wire_get_u32(struct reader *reader)
{
    return (uint32_t)get_number(reader, 4);
}

uint64_t wire_get_u64(struct reader *reader)
{
    return get_number(reader, 8);
}

struct span wire_get_blob(struct reader *reader)
{
    return wire_get_bytes(reader, wire_get_u32(reader));
}

void wire_get_strv(struct reader *reader, struct strv *out)
{
    for (uint32_t left = wire_get_u32(reader); left && !reader->failed; left--) {
        struct span item = wire_get_blob(reader);

        if (span_has(item, '\0') || strv_add(out, item) < 0)
            reader->failed = true;
    }
}

static void put_number(struct buf *out, uint64_t value, size_t size)
{
    char bytes[8];

    for (size_t i = 0; i < size; i++)
        bytes[i] = (char)(value >> 8 * (size - 1 - i));
    buf_add(out, span_make(bytes, size));
}

void wire_put_u8(struct buf *out, uint8_t value)
{
    put_number(out, value, 1);
}

void wire_put_u16(struct buf *out, uint16_t value)
{
    put_number(out, value, 2);
}

void wire_put_u32(struct buf *out, uint32_t value)
{
    put_number(out, value, 4);
}

void wire_put_u64(struct buf *out, uint64_t value)
{
    put_number(out, value, 8);
}

void wire_put_blob(struct buf *out, struct span bytes)
{
    wire_put_u32(out, (uint32_t)bytes.len);
    buf_add(out, bytes);
}

void wire_put_strv(struct buf *out, const struct strv *list)
{
    out->failed |= list->failed;
    wire_put_u32(out, (uint32_t)list->count);
    for (size_t i = 0; i < list->count; i++)
        wire_put_blob(out, span_of(list->items[i]));
}
