/*
 * Git's credential helper in a guest: a shell script that offers the placeholder of the secret that is bound to a
 * repository. Of several, it takes the one whose value the caller's git has for that repository, then the one with the
 * narrowest path, then the one whose value it has for the host. If several remain, it offers none and says so.
 */
#pragma once

#include "workspace/git/git.h"
#include "keeper/provision/give.h"

/* Gives the script and adds its section to `config`, if there is a secret. `repository` may be NULL. */
void give_git_helper(const struct provision *provision, const struct git_config *callers,
                     const struct repository *repository, struct buf *config);
