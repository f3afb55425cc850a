/* What the last line of a run and `diff` say of control files and git's history. Each note is a clause. */
#pragma once

#include "workspace/review/review_set.h"

/* Adds a note for the control files that the guest has committed or staged, and one if some could not be looked for. */
void git_notes_add_committed(const struct tree_task *task, struct strv *notes);
/* Adds a note for the held files that are as HEAD has them, as after a pull. Call once the changes are found. */
void git_notes_add_checked_out(const struct review_set *set, struct strv *notes);
