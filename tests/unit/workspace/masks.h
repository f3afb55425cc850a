/* Makes a value mask for a test. */
#pragma once

#include "base/secret.h"
#include "workspace/stand_in/value_mask.h"

/* `pairs` has each value, and then its placeholder. */
static inline struct value_mask *mask_of(const char *const *pairs, size_t count)
{
    AUTO_BUF struct buf wire = { 0 };

    for (size_t i = 0; i < 2 * count; i++)
        wire_put_blob(&wire, span_of(pairs[i]));
    wire_put_blob(&wire, SPAN(""));

    struct reader reader = reader_of(buf_span(&wire));
    struct value_mask *mask = value_mask_get(&reader);
    if (reader.failed)
        abort();
    return mask;
}
