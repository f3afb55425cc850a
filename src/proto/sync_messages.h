/*
 * What the local end of a workspace's sync asks of the sync server on another machine, and the answers.
 *
 * The local end sends a batch of requests and SYNC_FRAME_GO, and then reads the answers, which come in the same order.
 * A batch either reads or writes. Paths are below the root of the remote copy.
 *
 * A file travels as a SYNC_FRAME_STATUS and then, if that has no errno, as one entry of proto/tree_stream.h. A folder
 * travels in the same way, always empty.
 */
#pragma once

#include "base/stamp.h"
#include "proto/frame.h"

enum sync_frame {
    SYNC_FRAME_LIST = 1, /* path; answered by an entry for each file, folder and link in it, and a status */
    SYNC_FRAME_GET,      /* path; answered by a file */
    SYNC_FRAME_PUT,      /* path, and a file follows, which replaces whatever is there; answered by a status */
    SYNC_FRAME_REMOVE,   /* path; answered by a status */
    SYNC_FRAME_GO,

    SYNC_FRAME_ENTRY,  /* stamp, name */
    SYNC_FRAME_STATUS, /* an errno or 0, and a stamp: of the file that follows, or of the one that was put */
    SYNC_FRAME_TREE,   /* a record of proto/tree_stream.h */
};

/* The functions below fail with the errors that proto/frame.h lists. */

int sync_path_put(struct frame_io *io, enum sync_frame request, const char *path);
/* Returns the type of the next request. `path` holds PATH_MAX bytes. */
int sync_path_get(struct frame_io *io, char *path);

/* Only queues the status, so it is safe to call while the peer is not yet reading. `stamp` may be NULL. */
void sync_status_put(struct frame_io *io, int code, const struct stamp *stamp);
int sync_status_get(struct frame_io *io, int *code, struct stamp *stamp);

int sync_entry_put(struct frame_io *io, const char *name, const struct stamp *stamp);
/* Returns 1 for an entry, whose `name` is unchecked; or 0 for the status that ends a listing, and sets `code`. */
int sync_entry_get(struct frame_io *io, struct span *name, struct stamp *stamp, int *code);
