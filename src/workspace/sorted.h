/* The binary search that bsearch() lacks: for a key that may be missing, or that only starts a run of items. */
#pragma once

#include <stddef.h>

/* The index of the first item that is not before `key`, or `count`. `compare` is the one that sorted the items. */
static inline size_t sorted_seek(const void *key, const void *items, size_t count, size_t item_size,
                                 int (*compare)(const void *, const void *))
{
    size_t low = 0, high = count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (compare((const char *)items + middle * item_size, key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
