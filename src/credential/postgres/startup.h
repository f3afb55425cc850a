/* The packets with which a Postgres client opens a connection, and whether a secret may be used for such a login. */
#pragma once

#include "base/strv.h"

/* PostgreSQL's own limits. */
#define STARTUP_MAX_BYTES 10000
#define STARTUP_MAX_CANCEL_KEY_BYTES 256

#define STARTUP_TLS_REQUEST "\0\0\0\x08\x04\xd2\x16\x2f"

enum startup_kind {
    STARTUP_UNFINISHED,
    STARTUP_MALFORMED,
    STARTUP_ASKS_TLS,
    STARTUP_ASKS_GSS,
    STARTUP_CANCEL,
    STARTUP_LOGIN,
};

struct startup {
    enum startup_kind kind;
    const char *fault; /* of a malformed one */
    struct span packet;
    struct span parameters, user, database; /* of a login */
};

/* How many first bytes tell whether a server could take them for such a packet, and whether those so far fit. */
#define STARTUP_TELLING_BYTES 6
bool startup_may_begin(struct span bytes);

/* Reads the packet at the start of `bytes`. */
struct startup startup_parse(struct span bytes);
/* Whether a login keeps to what a secret's facts name (facts.h). If not, `why` gets what is wrong with it. */
bool startup_fits(const struct startup *login, const struct strv *facts, struct buf *why);
