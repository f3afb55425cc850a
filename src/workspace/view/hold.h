/*
 * The held layer: the guest's versions of control files and stand-ins, and whiteouts for those that it has removed. A
 * folder that the host has too only leads to such files, and is never opaque, so new files in it still reach the host.
 */
#pragma once

#include "workspace/view/content.h"

/*
 * Whether removing or replacing the entry, which has been judged, must leave the host's side as it is: 1, 0 or a
 * negative errno. Without `searches`, a plain file is taken to have no brokered value, as for a rename.
 */
int hold_is_needed(struct view *view, struct view_entry *entry, bool searches);
/* Call before the layer's file at the entry is made or replaced. Opens `layer_fd`, and notes what the host has. */
int hold_begin(struct view *view, struct view_entry *entry);
/* Removes what the layer has at the entry. With `covers`, a whiteout then hides the host's file. */
int hold_remove(struct view *view, struct view_entry *entry, bool covers);
/* Opens the layer's folder for a folder of the host's, after making it if need be. Returns the descriptor. */
int hold_open_folder(struct view *view, struct view_node *folder);

enum copy_flags {
    COPY_HELD = 1 << 0,  /* otherwise the copy is made on the host */
    COPY_EMPTY = 1 << 1, /* the file is about to be truncated */
    COPY_MOVES = 1 << 2, /* the node stands for the copy from now on, also where it is open */
};

/* Puts what the guest reads of a node, which is no folder, at `to`, in one step. */
int hold_copy(struct view *view, struct view_node *node, struct view_entry *to, enum copy_flags flags);
/* Moves a node into the layer, at the path of its judgement. */
int hold_node(struct view *view, struct view_node *node, const struct judgement *judgement, enum copy_flags flags);
/* Has a node, and its open file, stand for what is at `entry` now. */
int hold_redirect(struct view *view, struct view_node *node, const struct view_entry *entry);
