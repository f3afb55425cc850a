/*
 * Lists folders. The kernel opens none, which spares two round trips for each, so a listing goes on from a position
 * alone. A name's position is its hash. That stays the same whatever comes and goes, on the host and in the layer.
 */
#pragma once

#include "workspace/view/entry.h"

#define VIEW_MAX_FOLDER_ENTRIES 4000000

/* Adds the names that the host or the layer has in the folder, which has been entered. Some may lead nowhere. */
int folder_list_names(const struct view_entry *folder, struct strv *out);
/* Returns 1 if the guest finds nothing in the folder, 0 if it does, or a negative errno. */
int folder_is_empty(struct view *view, struct view_node *node);

void folder_add_operations(struct fuse_lowlevel_ops *operations);
