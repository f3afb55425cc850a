/*
 * What the last line of a run and `diff` say of control files and git's history. Each note is a clause.
 *
 * `named` is for notes that share a line, and otherwise NULL. It has the last list of files in that line, which a note
 * refers to rather than repeats.
 */
#pragma once

#include "workspace/review/review_set.h"

/* Adds a note for the control files that the guest has committed or staged, and one if some could not be looked for. */
void git_notes_add_committed(const struct tree_task *task, struct buf *named, struct strv *notes);
/* Adds a note for the held files that are as HEAD has them, as after a pull. Call once the changes are found. */
void git_notes_add_checked_out(const struct review_set *set, struct buf *named, struct strv *notes);
