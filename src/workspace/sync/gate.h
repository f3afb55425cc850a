/*
 * Stands between a pull and the workspace. Each change is judged at the moment that it is written, so against the
 * workspace as the earlier changes have left it, as in the view. One that is let through is first noted for `undo`.
 */
#pragma once

#include "workspace/review/review.h"
#include "workspace/sync/session.h"

struct sync_gate {
    struct change_gate calls;
    struct sync *sync;
    struct review *review;
};

/* Has the review write through `gate`. A change that may not pass leaves the review, and its node says why. */
void sync_gate_init(struct sync_gate *gate, struct sync *sync, struct review *review);

/* Around the making, replacing or removing of the node's local file, in `dir_fd`. `host` is NULL if there is none. */
int sync_gate_note_before(struct sync *sync, const struct sync_node *node, int dir_fd, const struct stat *host,
                          bool is_removal);
void sync_gate_note_after(struct sync *sync, const struct sync_node *node, int dir_fd);
/* Notes the refs that workspace/review/kept_commits.h has just made, which must go when `undo` takes their objects. */
void sync_gate_note_kept_refs(struct sync *sync);
