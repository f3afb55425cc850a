/* What a guest's ssh and git need for --ssh-agent and --sign-commits. All of it is public. */
#pragma once

#include "keeper/provision/give.h"
#include "workspace/git/git.h"

/* Comes after the spec's variables, as it adds to PATH. */
void give_ssh_settings(const struct provision *provision);
/* Adds what makes git sign to its config. `email` may be NULL. */
void give_git_signing(const struct provision *provision, const struct git_config *callers, const char *email,
                      struct buf *config);
