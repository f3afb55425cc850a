#include "base/buf.h"

#include <stdarg.h>
#include <stdio.h>

#define BUF_MAX_BYTES (1024 * MIB)

static void release(char *memory, size_t used)
{
    if (memory)
        explicit_bzero(memory, used);
    free(memory);
}

void buf_free(struct buf *buf)
{
    release(buf->memory, buf->used);
    *buf = (struct buf){ 0 };
}

static bool make_room(struct buf *buf, size_t len)
{
    size_t held = buf_len(buf);

    if (len > BUF_MAX_BYTES - held)
        return false;
    /* Move the bytes to the front only if more room is freed than bytes are moved, which keeps a long queue linear. */
    if (held + len < buf->capacity && buf->start >= held) {
        memmove(buf->memory, buf->memory + buf->start, held);
    } else {
        size_t capacity = MAX(MAX(2 * held, held + len) + 1, 128);
        char *memory = malloc(capacity);

        if (!memory)
            return false;
        memcpy(memory, buf_string(buf), held);
        release(buf->memory, buf->used);
        buf->memory = memory;
        buf->capacity = capacity;
        buf->used = held;
    }
    buf->start = 0;
    buf->end = held;
    buf->memory[held] = '\0';
    return true;
}

char *buf_reserve(struct buf *buf, size_t len)
{
    if (!buf->failed && len >= buf->capacity - buf->end && !make_room(buf, len))
        buf->failed = true;
    return buf->failed ? NULL : buf->memory + buf->end;
}

void buf_commit(struct buf *buf, size_t len)
{
    buf->end += len;
    buf->used = MAX(buf->used, buf->end);
    buf->memory[buf->end] = '\0';
}

void buf_add(struct buf *buf, struct span bytes)
{
    char *room = bytes.len ? buf_reserve(buf, bytes.len) : NULL;

    if (room) {
        memcpy(room, bytes.data, bytes.len);
        buf_commit(buf, bytes.len);
    }
}

void buf_add_string(struct buf *buf, const char *string)
{
    buf_add(buf, span_of(string));
}

void buf_add_char(struct buf *buf, char c)
{
    buf_add(buf, span_make(&c, 1));
}

void buf_printf(struct buf *buf, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    int len = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);

    char *room = len < 0 ? NULL : buf_reserve(buf, (size_t)len);
    if (!room) {
        buf->failed = true;
        return;
    }
    va_start(arguments, format);
    vsnprintf(room, (size_t)len + 1, format, arguments);
    va_end(arguments);
    buf_commit(buf, (size_t)len);
}

void buf_replace(struct buf *buf, struct span from, struct span to)
{
    struct buf changed = { .failed = buf->failed };
    struct span rest = buf_span(buf), before;

    while (span_cut(&rest, from, &before)) {
        buf_add(&changed, before);
        buf_add(&changed, to);
    }
    buf_add(&changed, rest);
    buf_free(buf);
    *buf = changed;
}

void buf_consume(struct buf *buf, size_t len)
{
    buf->start += MIN(len, buf_len(buf));
}

void buf_truncate(struct buf *buf, size_t len)
{
    if (len == 0)
        buf->start = buf->end = 0;
    else
        buf->end = buf->start + MIN(len, buf_len(buf));
    if (buf->memory)
        buf->memory[buf->end] = '\0';
}

char *buf_take_string(struct buf *buf)
{
    char *string = buf->failed ? NULL : span_dup(buf_span(buf));

    buf_free(buf);
    return string;
}
