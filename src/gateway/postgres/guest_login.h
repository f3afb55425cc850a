/* The gateway as a Postgres server: it has the guest prove a placeholder, and so learns which password to use. */
#pragma once

#include "gateway/postgres/login.h"

enum guest_login_stage {
    GUEST_LOGIN_FRESH,
    GUEST_LOGIN_AWAITS_HELLO,
    GUEST_LOGIN_AWAITS_PROOF,
    GUEST_LOGIN_AWAITS_PASSWORD,
};

/* Call once the login has its `startup`. With POSTGRES_DONE it has its password, and the connection its final name. */
enum postgres_progress guest_login_step(struct postgres_login *login, enum guest_login_stage *stage);
