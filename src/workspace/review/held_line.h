/*
 * The lines in which a run tells of held files. They are for its keeper, which shows a line unless that is empty.
 * None of these fails: a line that cannot be made says where to look.
 */
#pragma once

#include "store/run_record.h"

struct held_line {
    const struct spec *spec; /* borrowed, as is the next */
    const struct run_record *record;
    struct strv seen; /* what was held at the last look */
    bool is_removed;  /* the sandbox is being removed, and its held files with it */
};

void held_line_free(struct held_line *state);
/* Before the guest starts: makes the line that names what earlier runs in this workspace still hold. Starts nothing. */
void held_line_start(struct held_line *state, struct buf *out);
/* Whether anything has come to be held since the last call. One system call if nothing is held. */
bool held_line_is_due(struct held_line *state);
/* Whether held_line_make() is worth calling at the run's end. Looks through the undo log, if there is one. */
bool held_line_may_have_text(const struct held_line *state);
/*
 * Makes the line that names what this run holds. It waits for hushbox-tree, so call it in a job (proto/job.h).
 * `has_ended` means that nothing writes to the record any more, and has the record note its work.
 */
void held_line_make(const struct held_line *state, bool has_ended, struct buf *out);
