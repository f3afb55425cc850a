/*
 * Git's config and pointers are written in the held layer like any control file. Once a version is complete, this
 * gives the host the part that workspace/git/vet.h admits, under git's own lock. If that is all of it, it is not held.
 */
#pragma once

#include "workspace/view/content.h"

#define VIEW_MAX_VETTED_FILES 10000

/* Notes that the layer's version starts from this file of the host's. */
void vetting_note_base(struct view *view, const struct stat *host, bool is_made);
/* Replaces `out` with what the guest reads of a vetted file. */
int vetting_read(struct view *view, struct view_node *node, struct buf *out);
/* The guest has finished a held version of the file, which it read as `before`. After any failure, all stays held. */
void vetting_settle(struct view *view, struct view_node *node, struct span before);
/* Whether the host's file at the entry, which has been judged, may really be removed. */
bool vetting_admits_removal(struct view *view, const struct view_entry *entry);

/* Whether the node may become git's index at `entry`, as it is now. */
bool vetting_admits_index(struct view *view, struct view_node *node, const struct view_entry *entry);
/* An index that is written in place is held meanwhile. This gives it to the host, if it has turned out harmless. */
void vetting_settle_index(struct view *view, struct view_node *node);
