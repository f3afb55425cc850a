/*
 * Token endpoints whose tools do not name them in their files. The other targets of such a login never get its refresh
 * token, as they may store a request or answer with what a guest has stored.
 */
#pragma once

#include "spec/spec.h"

struct login_issuer {
    const char *host;
    const char *client_id; /* empty if the id token names it */
    const char *api_host;  /* where its tool uses the login */
};

/* The issuer at `host`, or NULL. */
const struct login_issuer *login_issuer_at(const char *host);
/* An issuer among the login's targets, by preference the one at `host`; or NULL. */
const struct login_issuer *login_issuer_find(const struct spec *spec, const struct spec_secret *secret,
                                             const char *host);
/* An issuer whose API is among the login's targets, while it is not itself; or NULL. */
const struct login_issuer *login_issuer_find_missing(const struct spec *spec, const struct spec_secret *secret);
