/*
 * What the guest reads of a file.
 *
 * A credential file is never read for the guest piece by piece. It is read whole and judged, and the guest reads that
 * snapshot, so nothing that the host writes later slips past the judgement. The guest's own writes are made in the
 * snapshot too, which tells them exactly from the host's. Any other file is searched for brokered values as it is read.
 */
#pragma once

#include "workspace/view/entry.h"

#define VIEW_MAX_SNAPSHOT_BYTES (256 * MIB)

struct snapshot {
    struct stand_in served;
    bool is_stand_in; /* otherwise it is the file as it is */
};

/* What content_judge() has found. */
struct judgement {
    struct stat status;
    struct path_verdict verdict;
    char path[PATH_MAX]; /* empty for an open file that has lost its names */
};

/* Judges the node's paths, and its content if that may have changed. With `rereads`, a snapshot is taken anew. */
int content_judge(struct view *view, struct view_node *node, bool rereads, struct judgement *out);
/* Judges the node unless it is known to read as it is, or as it last did. For replies that have its size. */
void content_refresh(struct view *view, struct view_node *node);
void content_forget(struct view *view, struct view_node *node);
/* Makes what the guest would read of a credential file that has `bytes`. `out` is zeroed. */
int content_make_snapshot(struct view *view, const struct judgement *judgement, struct span bytes,
                          struct snapshot *out);

/*
 * Overlayfs removes or replaces a file of a :cow workspace with no sign but a lookup. So that is when the file is
 * searched and its brokered values are noted, or `diff` would print them.
 */
bool content_awaits_search(const struct view *view, const struct view_node *node);
void content_search_ahead(struct view *view, struct view_node *node);

/* The functions below take a node that has just been judged. */

/* Whether the guest reads something else than the host's file, not counting brokered values in a plain one. */
bool content_is_replaced(const struct view_node *node);
/* As content_is_replaced(), but searches a plain file too. Returns 1, 0 or a negative errno. */
int content_is_stand_in(struct view *view, struct view_node *node, const struct judgement *judgement);
/* Notes in the record how `apply` is to put the values back in a version of this stand-in. */
int content_note_stand_in(struct view *view, struct view_node *node, const struct judgement *judgement);
/* The size that the guest sees, of a file that has `host_size`. */
off_t content_size(const struct view_node *node, off_t host_size);

/* Reads what the guest may have of a range. `fd` is the node's file. `out` lasts until the next call. */
int content_serve(struct view *view, struct view_node *node, int fd, uint64_t offset, size_t len, struct span *out);
/* Whether a brokered value lies across `offset` in an open file now: 1, 0 or a negative errno. Needs no stamp. */
int content_has_value_at(struct view *view, const struct view_node *node, uint64_t offset);
/* After the guest has written `bytes` at `offset`, and so left the file with `size`. */
void content_follow_change(struct view *view, struct view_node *node, uint64_t offset, struct span bytes,
                           uint64_t size);
