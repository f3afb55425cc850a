/*
 * Where /dev/fuse cannot be opened, a jail gets private copies in the place of the file view. They are kept in step by
 * backend/remote/workspace_copy.h, at the same moments as a copy on another machine, but with what git ignores.
 *
 * A guest writes only to the copies of writable shares. A :cow workspace has its layer over a copy that is only sent.
 */
#pragma once

#include "backend/jail/layout.h"
#include "backend/keeper.h"

/* Whether a named sandbox still has changes in a copy. It must then start with that, even if it could have the view. */
bool private_copy_has_work(const struct guest *guest);
/* Gives the guest its `copies`, for the shares in its rules. `why` says why there is no view. */
int private_copy_plan(struct guest *guest, size_t state_bytes, const char *why, struct error *error);
/* Makes the copies, and has the layout's `served` entries show them. From then on, a copy is neither reset nor removed
 * until all its changes have come back. */
int private_copy_start(struct guest *guest, struct layout *layout, struct error *error);
/* For SYNC_AT_END, no process of the guest may be left. */
int private_copy_sync(struct guest *guest, enum sync_moment moment, struct error *error);
void private_copy_free(struct guest *guest);
