/* Where this user's audit files are, so that each is hidden from every guest, and not only from its own. */
#pragma once

#include "spec/spec.h"

/* Takes a real path. Forgets those whose folders are gone, and the oldest when there are too many. */
int audit_places_add(const struct spec *spec, const char *path);
int audit_places_list(const struct spec *spec, struct strv *out);
