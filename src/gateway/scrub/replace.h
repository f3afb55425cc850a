/*
 * Replaces values in a stream of bytes: a secret by its placeholder in responses, or the reverse in request bodies.
 *
 * A guest may be able to have any bytes echoed, so nothing that it can observe depends on how much of a value they
 * match. What is held back depends only on classes of bytes and on lengths, and the search is by a keyed hash over
 * whole windows, so it takes no longer for a near miss. A piece of a value is known by a whole block (replacer.c), and
 * the bytes around that block are replaced with it whether or not they match.
 */
#pragma once

#include "gateway/scrub/replacer.h"

#define REPLACER_MARGIN_MAX_BYTES 4096
/* How many bytes on each side of a range must be searched with it, so that its edges hide no match. */
size_t replacer_margin(const struct replacer *replacer);

/* Set `replacer` and `fixed`, and zero the rest. */
struct replace_stream {
    const struct replacer *replacer;
    bool fixed; /* stretch or cut each replacement to the length of what it replaces */
    struct buf held;
    size_t passed;   /* how much of `held` has gone on, and is kept only to be searched with what follows */
    size_t replaced; /* how many replacements were written; a partial match counts once for each byte */
};

/* Passes on all but the trailing bytes that may be the start of a value. */
void replace_feed(struct replace_stream *stream, struct span bytes, struct buf *out);
/* Call at the end of a message. After a cut, free the stream instead: the held bytes may be part of a value. */
void replace_flush(struct replace_stream *stream, struct buf *out);
void replace_stream_free(struct replace_stream *stream);

/* For a text that is whole. Adds nothing to `out`, and returns false, if there is nothing to replace. */
bool replace_whole(const struct replacer *replacer, struct span text, struct buf *out);
