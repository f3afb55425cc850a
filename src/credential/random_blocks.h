/*
 * Chooses the blocks by which a value is recognised. Blocks lie only in the value's random part, so no other text has
 * one. They lie at fixed places, several bytes apart: if every window matched, a guest that knew a piece could have
 * guesses echoed, and extend the piece byte by byte.
 */
#pragma once

#include "base/span.h"

#define RANDOM_BLOCK_BYTES 16

/* Writes the offsets of the blocks, in order, and returns how many. `out` has room for `value.len`. */
size_t random_blocks_choose(struct span value, uint32_t *out);
