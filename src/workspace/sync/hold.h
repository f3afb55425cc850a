/* Keeps in the run's record the changes of a copy that may not reach the workspace: see workspace/record/held.h. */
#pragma once

#include "workspace/sync/session.h"

/* Call after both scans. Where `apply` or `discard` has dealt with a path, the copy is to get the host's again. */
int sync_release_held(struct sync *sync, struct error *error);
/* Holds the remote changes at and below each node that `is_to_hold`. */
int sync_hold_changes(struct sync *sync, struct error *error);

/* Notes for `apply` that the guest's version starts from the host's file with that stamp, or from its stand-in. */
int sync_note_base(struct sync *sync, const struct sync_node *node, const struct stamp *host);
/* Takes the node's path out of the record. */
int sync_drop_held(struct sync *sync, struct sync_node *node);
/* Puts a whiteout in the place of whatever a layer has there. */
int sync_add_whiteout(int dir_fd, const char *name);
