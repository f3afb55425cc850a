/*
 * Takes things out of a :cow layer or a held tree, so that the guest sees the host's there again. Every step leaves a
 * layer that means the same for all other paths, as a guest may be looking, and the helper may be killed.
 */
#pragma once

#include "base/stamp.h"

/* The descriptors are borrowed. */
struct layer_edit {
    int layer_fd;
    int host_fd;    /* may be negative, for a shared folder that has gone */
    int scratch_fd; /* a folder of ours on the layer's file system */
};

/* Drops all that the layer says at and below `path`, which may be empty. */
int layer_edit_drop(const struct layer_edit *edit, const char *path);
/* Drops the deletion of `path`, and of each folder above it. The guest's own files stay. Uses only `layer_fd`. */
int layer_edit_undelete(const struct layer_edit *edit, const char *path);
/*
 * Drops an entry that the host has too, unless the guest has changed it since `stamp`, which is zeroed for a whiteout.
 * A folder is dropped only if it is empty. Returns 1 if the entry has gone, else 0.
 */
int layer_edit_settle(const struct layer_edit *edit, const char *path, const struct stamp *stamp);
