/*
 * A Postgres login, which is two: the guest proves a placeholder to the gateway (guest_login.h), and only then does the
 * gateway prove the password to the server (server_login.h). Nothing of one exchange goes into the other.
 */
#pragma once

#include "credential/postgres/scram.h"
#include "credential/postgres/startup.h"
#include "gateway/http/session.h"

/* What a call that takes a login further has done. */
enum postgres_progress {
    POSTGRES_WAITS,
    POSTGRES_MOVED,
    POSTGRES_DONE,
    POSTGRES_ENDED, /* the session, and the guest has been told why */
};

struct postgres_login {
    struct session *session;
    struct buf packet;      /* the guest's startup packet or cancel request, which the server gets as it is */
    struct startup startup; /* points into `packet` */
    struct scram scram;     /* the guest's exchange, and then the server's */

    /* What the guest has earned. The secret's name is in the connection; a password of the guest's own has none. */
    struct buf password;
    bool needs_tls, needs_binding;
};

/* Both end the session with an error that the client shows, and tell the user and the audit. */

/* For a login that the gateway does not allow. `secret` may be NULL. */
enum postgres_progress postgres_refuse(struct postgres_login *login, const char *secret, const char *reason);
/* For one that is allowed, and does not work. */
PRINTF(2) enum postgres_progress postgres_fail(struct postgres_login *login, const char *format, ...);
/* Records that the login goes ahead. If that cannot be audited, ends the session and returns false. */
bool postgres_admit(struct postgres_login *login);
/* Adds a fresh nonce for SCRAM. */
void postgres_add_nonce(struct buf *out);
