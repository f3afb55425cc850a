/*
 * The lines in which a run tells of held files. They are for its keeper, which shows a line unless that is empty.
 * None of these fails: a line that cannot be made says where to look.
 */
#pragma once

#include "spec/spec.h"

struct held_line {
    const struct spec *spec; /* borrowed, as are the next two */
    const char *name;        /* what `diff` calls the run: the sandbox's name, or the record's id */
    int record_fd;           /* negative if the run has no record */
    uint64_t mark;           /* zero at first; see held_line_is_due() */
};

/* Before the guest starts: makes the line that names what earlier runs in this workspace still hold. Starts nothing. */
void held_line_start(struct held_line *state, struct buf *out);
/* Whether anything has come to be held since the last call. A few system calls, so ask after each exec. */
bool held_line_is_due(struct held_line *state);
/*
 * Makes the line that names what this run holds. If there may be any such file, it waits for hushbox-tree, so call it
 * in a job (proto/job.h) unless `has_ended`, which means that nothing writes to the record any more.
 */
void held_line_make(const struct held_line *state, bool has_ended, struct buf *out);
