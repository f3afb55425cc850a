/*
 * Git's settings in a guest: the caller's name and preferences, what to ignore, agent/git_filter.h, and a
 * credential helper.
 *
 * The helper is a shell script that offers the placeholder of the secret that is bound to a repository. Of several, it
 * takes the one whose value the caller's git has for that repository, then the one with the narrowest path, then the
 * one whose value the caller's git has for the host. If several remain, it offers none and says so.
 */
#pragma once

#include "keeper/provision/give.h"

void give_git_settings(const struct provision *provision);
