/*
 * Keeps `undo` from breaking a repository. A commit, a branch or an index that the host has written stays, and may need
 * objects that the guest made, though the host never wrote those.
 */
#pragma once

#include "workspace/record/undo_steps.h"

/*
 * If `folder` is a repository's store of objects, and the host has written in the repository since the guest first
 * added to it, blocks the removal of what the guest made there; in a repository of the guest's own, of all of it. Gives
 * `out` the folder that is spared, or NULL. Call it once the names have their `trouble`. Fails only with -ENOMEM.
 */
int undo_git_spare_objects(struct undo_steps *steps, struct undo_node *folder, struct undo_node **out);
/*
 * If `name` is an index that the host has only refreshed, as `git status` does, makes it count as the guest's still:
 * both the one that is there, and one that the guest has replaced since, which is then not the one to come back.
 * Call it once the names have their `trouble`, and before the above. Fails only with -ENOMEM.
 */
int undo_git_adopt_index(struct undo_steps *steps, struct undo_name *name);
