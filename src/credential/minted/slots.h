/* Locked memory for many small values. A `struct secret` takes a whole page, and a process may lock only 2,048. */
#pragma once

#include "base/macro.h"
#include "base/span.h"

#define SLOT_BYTES 256
#define SLOTS_VALUE_MAX_BYTES (64 * SLOT_BYTES)

/* What a value of this length takes. */
static inline size_t slots_cost(size_t len)
{
    return (len + SLOT_BYTES - 1) / SLOT_BYTES * SLOT_BYTES;
}

/* Copies a value of 1 to SLOTS_VALUE_MAX_BYTES bytes to a place where it stays. Returns as secret_new() does. */
int slots_keep(struct span value, struct span *out);
/* Takes what slots_keep() gave. */
void slots_wipe(struct span kept);
