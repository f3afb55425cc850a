/* A WWW-Authenticate header. */
#pragma once

#include "base/buf.h"

/* The more a scheme is preferred, the later it comes. */
enum scheme {
    SCHEME_NONE,
    SCHEME_BASIC,
    SCHEME_BEARER,
};

/* Zeroed, it is none. */
struct challenge {
    enum scheme scheme;
    struct buf realm, service, scope;
};

#define AUTO_CHALLENGE AUTO(challenge_free)

void challenge_free(struct challenge *challenge);
/* Keeps the best of what `best` holds and the challenges in the header's value. Stops at what is malformed. */
void challenge_read(struct span value, struct challenge *best);
