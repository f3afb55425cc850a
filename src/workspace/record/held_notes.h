/*
 * The notes on held files (workspace/record/held.h), as they are stored and read back. No I/O.
 *
 * A note is one line of base64 that ends in a full stop, and each starts a new line. So a note that a kill or a full
 * disk cut short is passed over, and spoils no other.
 */
#pragma once

#include "base/stamp.h"
#include "workspace/stand_in/value_mask.h"

#define HELD_NOTES_MAX_BYTES (64 * MIB)

/* What is known of one path. */
struct held_note {
    struct stamp host; /* the host's file from which the guest's version starts */
    bool is_stand_in;  /* the guest had a stand-in for that file */
    bool is_lossy;
    struct value_swaps swaps;
    /* `apply` wrote that file from a :cow layer. Other notes on such a layer may be of a file that the guest never saw.
     */
    bool is_applied;
};

void held_notes_put(struct buf *out, const char *path, const struct held_note *note);
void held_notes_put_move(struct buf *out, const char *from, const char *to);

/* Zeroed notes are empty. */
struct held_notes {
    void *index; /* a tsearch() tree of `names`, by their folder and their text */
    struct noted_name **names;
    size_t count;
};

void held_notes_free(struct held_notes *notes);
/* A later note replaces an earlier, but a stand-in stays one, and `apply`'s note stays, for as long as the host's file
 * is the same. */
int held_notes_parse(struct span text, struct held_notes *out);
/* A negative result ends the visit, and is its result. */
typedef int held_note_visitor(void *context, const char *path, const struct held_note *note);
int held_notes_visit(const struct held_notes *notes, held_note_visitor *visit, void *context);
/* NULL if nothing is known of `path`. */
const struct held_note *held_notes_find(const struct held_notes *notes, const char *path);
