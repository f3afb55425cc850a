/* The way from a stand-in back to its original. */
#pragma once

#include "base/wire.h"

/* Where an original has the bytes for which a stand-in has `placeholder`. Holds no value, so it may be stored. */
struct value_swap {
    char *placeholder; /* in UTF-16 it has NULs */
    uint64_t offset, len;
    size_t placeholder_len;
};

struct value_swaps {
    struct value_swap *items;
    size_t count;
};

void value_swaps_free(struct value_swaps *swaps);
/* Copies `placeholder`. Returns 0 or -ENOMEM. */
int value_swaps_add(struct value_swaps *swaps, struct span placeholder, uint64_t offset, uint64_t len);
bool value_swaps_has(const struct value_swaps *swaps, struct span placeholder);
void value_swaps_put(struct buf *out, const struct value_swaps *swaps);
void value_swaps_get(struct reader *reader, struct value_swaps *out);

/* Where placeholders overlap, the longest counts. -EINVAL if `original` is too short to be the one. */
int value_swaps_undo(const struct value_swaps *swaps, struct span edited, struct span original, struct buf *out);
