/* Keeps a guest from writing controls as plain files first, and making their folder a repository afterwards. */
#pragma once

#include "workspace/paths/rules.h"

/* 1 if the folder has anything that a guest could not have written in a new repository, 0 if not, or an errno. */
int planting_find(const struct path_rules *rules, const char *folder);
