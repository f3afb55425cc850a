/* Tells the kernel what a name leads to, and counts how often, so that a node lives until the kernel has forgotten it.
 */
#pragma once

#include "workspace/view/entry.h"

/* Fills `out` for an entry that exists. The kernel must then be sent `out`. */
int lookup_describe(struct view *view, struct view_entry *entry, struct fuse_entry_param *out);
/* Answers with `failure` if that is negative, and otherwise with what the entry leads to. */
void lookup_reply(fuse_req_t request, struct view_entry *entry, int failure);
/* Answers with what a name led to before the host changed it, or with NULL nothing. The kernel caches none of it. */
void lookup_reply_past(fuse_req_t request, struct view_node *node);

void lookup_add_operations(struct fuse_lowlevel_ops *operations);
