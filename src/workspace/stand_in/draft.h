/* A stand-in as it is made: the original's text, and the parts of it that are to be replaced. */
#pragma once

#include "workspace/stand_in/value_mask.h"

/* A file that needs more has an empty stand-in. */
#define DRAFT_MAX_PLACEHOLDERS 20000
#define DRAFT_MAX_SOUGHT 64

struct draft_edit {
    size_t start, end;
    size_t text_at, text_len; /* the replacement, in `replacements` */
};

struct stand_in_draft {
    struct span text;     /* UTF-8, with brokered values masked. Every span below is a part of it */
    struct span original; /* as long, but with the values */
    const struct value_mask *values;
    const struct value_swaps *brokered;
    uint64_t seed;
    bool is_strict; /* the file is not FORMAT_MOSTLY_SETTINGS */

    struct draft_edit *edits;
    size_t edit_count;
    struct buf replacements;
    uint16_t uses[1024]; /* of each name, by its hash, so that a placeholder outlasts edits to other entries */
    struct span sought[DRAFT_MAX_SOUGHT];
    size_t sought_count;
    const char *key_end; /* of the private key that the text is in, or was last in */
    unsigned depth;      /* of values within values */
    int failure;         /* -ENOMEM, or -E2BIG past a limit */
};

void draft_free(struct stand_in_draft *draft);

/* Replaces `part` with a placeholder. Brokered values in it keep their own. `name` is the entry's, and may be empty. */
void draft_hide(struct stand_in_draft *draft, struct span name, struct span part);
/* Replaces all of `part` with a placeholder between two texts, which keep the file valid. */
void draft_replace(struct stand_in_draft *draft, struct span name, struct span part, struct span before,
                   struct span after);
/* Has `part` hidden wherever else the file has it, too. */
void draft_seek_copies(struct stand_in_draft *draft, struct span part);
/* Whether `part` is a placeholder already, or a brokered value that draft_hide() gives one. */
bool draft_is_placeholder(const struct stand_in_draft *draft, struct span part);
bool draft_has_brokered(const struct stand_in_draft *draft, struct span part);

/* Writes the stand-in, and adds a swap for each edit. */
int draft_finish(struct stand_in_draft *draft, struct buf *content, struct value_swaps *swaps);

/* What lies from the start of `from` up to the start of `to`. */
static inline struct span span_up_to(struct span from, struct span to)
{
    return span_make(from.data, (size_t)(to.data - from.data));
}

/* What `text` has after `part`, which lies in it. */
static inline struct span span_after(struct span text, struct span part)
{
    return span_skip(text, (size_t)(part.data - text.data) + part.len);
}
