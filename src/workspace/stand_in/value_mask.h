/*
 * Puts placeholders in the place of brokered values in a file's bytes, at the same length, so that no offset moves.
 * Only whole values count, plain or in a common encoding: a guest that writes a guess at a part learns nothing.
 * A value of less than KEY_SHAPES_MIN_BYTES is not searched for.
 */
#pragma once

#include "spec/spec.h"
#include "workspace/stand_in/value_swaps.h"

/* The values, in locked memory. Every function takes NULL for a mask with none. */
struct value_mask;

void value_mask_free(struct value_mask *mask);
/* Sends the values that stay outside the guest: those of `spec`, and of `former`, which may be NULL. */
void value_mask_put(struct buf *out, const struct spec *spec, const struct spec *former);
/* Gives NULL if no value was sent. A failure sets `reader->failed`. */
struct value_mask *value_mask_get(struct reader *reader);

/* The placeholder of `value`, at its full length, if that is exactly one of the values; otherwise an empty span. */
struct span value_mask_placeholder_of(const struct value_mask *mask, struct span value);

/* How many bytes on each side of a range must be searched with it, so that no value that touches it is missed. */
size_t value_mask_margin(const struct value_mask *mask);
bool value_mask_finds(const struct value_mask *mask, struct span bytes);
/*
 * Masks `bytes` in place, and returns 1 if they had a value, 0 if not, or -ENOMEM. Unless NULL, `swaps` gets each
 * placeholder that it lacks, with `bytes` taken to start at `offset`.
 */
int value_mask_apply(const struct value_mask *mask, char *bytes, size_t len, uint64_t offset,
                     struct value_swaps *swaps);
