/* The gateway as a Postgres client: it secures the connection to the server, and logs in. */
#pragma once

#include "gateway/postgres/login.h"

enum server_login_stage {
    SERVER_LOGIN_FRESH,
    SERVER_LOGIN_ASKED_TLS,
    SERVER_LOGIN_IN_HANDSHAKE,
    SERVER_LOGIN_SECURED,
    SERVER_LOGIN_AWAITS_REQUEST,
    SERVER_LOGIN_AWAITS_CHALLENGE,
    SERVER_LOGIN_SALTING,
    SERVER_LOGIN_AWAITS_SIGNATURE,
    SERVER_LOGIN_AWAITS_OK,
};

/* Zero it first. */
struct server_login {
    enum server_login_stage stage;
    struct salting salting;
};

/* Asks the server for TLS, unless that has been done. Its answer is left in its link. */
void server_login_ask_tls(struct postgres_login *login, struct server_login *server);
/* With POSTGRES_DONE, the guest has been told that it is logged in; or its cancel request is on the way. */
enum postgres_progress server_login_step(struct postgres_login *login, struct server_login *server);
void server_login_free(struct server_login *server);
