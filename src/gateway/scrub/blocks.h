/*
 * Chooses the blocks of a value by which a piece of it is recognised.
 *
 * They lie in its random part alone, so no other text has one. They lie at fixed places, several bytes apart: were
 * every window matched, a guest that knew a piece could have guesses echoed, and extend it byte by byte.
 */
#pragma once

#include "base/span.h"

#define BLOCK_BYTES 16

/* Writes the offsets of the blocks, in order, and returns how many. `out` has room for `value.len`. */
size_t blocks_choose(struct span value, uint32_t *out);
