/* What every target shares. A target defines fuzz(), and states its properties with REQUIRE(). */
#pragma once

#include "base/wire.h"

#include <stdio.h>

#define REQUIRE(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: not true: %s\n", __FILE__, __LINE__, #condition), abort()))

static void fuzz(struct span input);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz(span_make(data, size));
    return 0;
}

/* Takes a setting off the front of the input. */
static inline uint8_t take_byte(struct span *input)
{
    uint8_t byte = input->len ? (uint8_t)input->data[0] : 0;

    *input = span_skip(*input, 1);
    return byte;
}

static inline bool same(const struct buf *a, const struct buf *b)
{
    return span_equal(buf_span(a), buf_span(b));
}
