/* Reads a content encoding, a bounded piece at a time, so that a response of any size or ratio takes fixed memory. */
#pragma once

#include "base/buf.h"

#define DECODER_NAMES "gzip x-gzip deflate br zstd"
#define DECODER_PIECE_BYTES (32 * KIB)

struct decoder;

/* NULL for a name that is not one of DECODER_NAMES, past the limit on decoders, or without memory. */
struct decoder *decoder_new(struct span name);
void decoder_free(struct decoder *decoder);
/*
 * Takes from `in` and adds at most one piece to `out`. Returns 1 if more output may come without more input, 0,
 * -EBADMSG or -ENOMEM. A return of 0 after some output means that all the input taken so far has been decoded.
 */
int decoder_run(struct decoder *decoder, struct span *in, struct buf *out);
/* Whether the input may end here. */
bool decoder_is_complete(const struct decoder *decoder);
