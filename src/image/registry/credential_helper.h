/* Docker's credential helpers, which run on the host as the caller. What one prints is never shown. */
#pragma once

#include "base/error.h"
#include "base/strv.h"

#define CREDENTIAL_HELPER_PREFIX "docker-credential-"

/* Returns 1 with its answer, or 0 if it has no login for that server. */
int credential_helper_get(const char *name, const char *server, const struct strv *environment, struct buf *out,
                          struct error *error);
