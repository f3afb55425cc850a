/* What every unit test shares. */
#pragma once

#include "base/buf.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

/* A span for a static table, so that a row can hold a NUL. */
#define BYTES(literal) \
    { \
        "" literal, sizeof(literal) - 1 \
    }

/* Fails with words that tell which row it was. */
#define check(condition, ...) \
    do { \
        if (!(condition)) { \
            print_error(__VA_ARGS__); \
            fail_msg(": not true: %s", #condition); \
        } \
    } while (0)

static inline void assert_holds(const struct buf *buf, struct span expected)
{
    check(span_equal(buf_span(buf), expected), "got '%s', expected '%.*s'", buf_string(buf), SPAN_ARG(expected));
}

static inline void add_repeated(struct buf *out, const char *text, size_t count)
{
    while (count--)
        buf_add_string(out, text);
}
