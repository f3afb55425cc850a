/* A WWW-Authenticate header. */
#pragma once

#include "base/buf.h"

/* In rising order of preference. */
enum scheme {
    SCHEME_NONE,
    SCHEME_BASIC,
    SCHEME_BEARER,
};

/* A zeroed struct stands for no challenge. */
struct challenge {
    enum scheme scheme;
    struct buf realm, service, scope;
};

#define AUTO_CHALLENGE AUTO(challenge_free)

void challenge_free(struct challenge *challenge);
/* Keeps the best of what `best` holds and the challenges in the header's value. Stops at what is malformed. */
void challenge_read(struct span value, struct challenge *best);
