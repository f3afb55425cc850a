/* For vet.h: a guest's change to one of git's config files, key by key. */
#pragma once

#include "workspace/git/vet.h"

/* As vet_admit(), for a change that is not a removal. */
int vet_config(const struct path_rules *rules, const struct vet_change *change, struct buf *out);
