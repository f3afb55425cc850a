/*
 * Changes that are not written as the guest left them. Its version of a stand-in gets the host's values back, and of
 * its changes to git's config in a :cow layer, only the harmless come through unless the user names the file.
 */
#pragma once

#include "workspace/review/review.h"

/* Of all the files that one review rewrites. Past it, a stand-in counts as one whose values would be lost. */
#define REWRITE_MAX_BYTES (512 * MIB)

struct rewrite {
    struct buf content;    /* what the host is to have; it has values, so it goes nowhere else */
    struct buf before;     /* the host's file as the guest read it */
    struct held_note next; /* for `content`. Its `host` is set once that is written */
    bool is_vetted;
};

void rewrite_free(struct rewrite *rewrite);

/*
 * For a change to a file of which the guest had a stand-in. Sets `values`, and `rewrite` if values can be put back.
 * Clears `action` if the guest has left the stand-in as it was.
 */
int rewrite_restore(struct review *review, struct change *change, const struct held_note *note);
/* For a change to a vetted file: returns 1 if any of it is harmless, else 0. Clears `action` if git sees no change. */
int rewrite_vet(struct review *review, struct change *change);
