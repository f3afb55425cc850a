/* The caller's global file of what git is to ignore, which a guest's git gets too. */
#pragma once

#include "spec/spec.h"

/* Adds nothing if there is no such file, or only through a link that a guest could have made. May set `out->failed`. */
void git_excludes_read(const struct spec *spec, struct buf *out);
