/*
 * What the bodies of all messages and frames share.
 *
 * A body with several fields has a struct, a put and a get. A failure of a put sticks to its buffer. A get returns 0,
 * or -EPROTO for a body that is cut short, has bytes left over or has a field out of range; the spans that it fills
 * point into the body. A body that is one text is only its bytes, and the bodies that are one number are here.
 */
#pragma once

#include "base/wire.h"

#include <endian.h>

/* Each macro gives a span that lasts to the end of the block. Neither allocates, so neither can fail. */
#define NUMBER32_BODY(number) span_make(&(uint32_t){ htobe32((uint32_t)(number)) }, sizeof(uint32_t))
#define NUMBER64_BODY(number) span_make(&(uint64_t){ htobe64(number) }, sizeof(uint64_t))

static inline int body_end(const struct reader *reader)
{
    return reader->failed || reader->rest.len ? -EPROTO : 0;
}

static inline int number32_get(struct span body, uint32_t max, uint32_t *out)
{
    struct reader reader = reader_of(body);

    *out = wire_get_u32(&reader);
    return *out > max ? -EPROTO : body_end(&reader);
}

static inline int number64_get(struct span body, uint64_t *out)
{
    struct reader reader = reader_of(body);

    *out = wire_get_u64(&reader);
    return body_end(&reader);
}

/* A field that is a C string. The terminator crosses too, so that the reader needs no copy. NULL is the empty one. */
static inline void body_put_string(struct buf *out, const char *string)
{
    wire_put_blob(out, span_of(string));
    buf_add_char(out, '\0');
}

static inline const char *body_get_string(struct reader *reader, size_t max_len)
{
    struct span text = wire_get_blob(reader);

    reader->failed |= wire_get_u8(reader) != '\0' || text.len > max_len || span_has(text, '\0');
    return reader->failed ? "" : text.data;
}
