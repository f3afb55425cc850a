/*
 * What a guest commits or stages, the host's git will check out, though the file itself was held or never written. This
 * finds the control files that a guest has changed in that way.
 */
#pragma once

#include "workspace/record/git_past.h"

/* Zeroed findings are empty. Each list has sorted real paths. */
struct committed_controls {
    struct strv paths;
    struct strv unread; /* work trees whose repository is broken or too large, so that `paths` may lack some */
};

void committed_controls_free(struct committed_controls *controls);
/*
 * Compares each index and ref that the guest changed with what it was, and a new ref with what HEAD was. Leaves out a
 * file that the host has just so already, and the tags and remote branches of a repository that the guest has fetched
 * into. `caller` is as in the spec. Fails only for want of memory or descriptors.
 */
int committed_find_controls(const struct strv *caller, const struct git_past *past, struct committed_controls *out);

/* Whether HEAD has `content` at the real path `path`. */
bool committed_head_has(const char *path, struct span content);
