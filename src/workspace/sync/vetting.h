/*
 * Writes what workspace/git/vet.h lets through of a copy's changes to git's control files, under git's own lock. A node
 * whose change came through whole is no longer `is_to_hold`.
 */
#pragma once

#include "workspace/sync/session.h"

/* Call before the other changes are staged, so that a repository that the guest made and removed goes whole. */
int sync_vet_removals(struct sync *sync, struct error *error);
/* Call once the other changes are written, so that the repository is there. The files arrive in `scratch_fd`. */
int sync_vet_changes(struct sync *sync, int scratch_fd, struct error *error);
