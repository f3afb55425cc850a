/* The hunks of a unified diff. No I/O. */
#pragma once

#include "base/buf.h"

/* The limit on each of the two texts. */
#define UNIFIED_MAX_BYTES (4 * MIB)
/* The limit on work for one pair of texts. Past the limit, all remaining lines are shown as changed. */
#define UNIFIED_MAX_STEPS 50000000

/* Adds nothing for equal texts. Returns 0, -EFBIG or -ENOMEM. */
int unified_add_hunks(struct buf *out, struct span before, struct span after, size_t max_steps);
