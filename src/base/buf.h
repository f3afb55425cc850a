/*
 * A growable byte queue. A zeroed one is empty, its bytes are always followed by a NUL, and it wipes the memory that
 * it gives back, since any buffer may have carried a value.
 *
 * A failed allocation sticks: later writes do nothing, so build first and ask buf_status() once.
 */
#pragma once

#include "base/macro.h"
#include "base/span.h"

#include <errno.h>

struct buf {
    char *memory;
    size_t start, end;
    size_t used; /* the most that `end` has been, and so how much to wipe */
    size_t capacity;
    bool failed;
};

#define AUTO_BUF AUTO(buf_free)

void buf_free(struct buf *buf);

static inline size_t buf_len(const struct buf *buf)
{
    return buf->end - buf->start;
}

/* The results of buf_string() and buf_span() stay valid until the next write. */
static inline const char *buf_string(const struct buf *buf)
{
    return buf->memory ? buf->memory + buf->start : "";
}

static inline struct span buf_span(const struct buf *buf)
{
    return span_make(buf_string(buf), buf_len(buf));
}

static inline int buf_status(const struct buf *buf)
{
    return buf->failed ? -ENOMEM : 0;
}

/* Room for `len` more bytes, or NULL. buf_commit() then says how many were written. */
char *buf_reserve(struct buf *buf, size_t len);
void buf_commit(struct buf *buf, size_t len);

void buf_add(struct buf *buf, struct span bytes);
void buf_add_string(struct buf *buf, const char *string);
void buf_add_char(struct buf *buf, char c);
PRINTF(2) void buf_printf(struct buf *buf, const char *format, ...);

/* Puts `to` for each `from`, which may be empty and then changes nothing. Neither may point into the buffer. */
void buf_replace(struct buf *buf, struct span from, struct span to);

/* Drops bytes from the front. The memory behind earlier spans stays untouched until the next write. */
void buf_consume(struct buf *buf, size_t len);
void buf_truncate(struct buf *buf, size_t len);

static inline void buf_clear(struct buf *buf)
{
    buf_truncate(buf, 0);
}

/* Hands the text over, to be given to free(), and empties the buffer. NULL if an allocation failed. */
char *buf_take_string(struct buf *buf);
