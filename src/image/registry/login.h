/* The caller's login for a registry, from where `docker login` puts it. No error holds any part of a login. */
#pragma once

#include "spec/spec.h"

/* Each member may be NULL. */
struct login {
    struct secret *basic;          /* USER:PASSWORD */
    struct secret *identity_token; /* is traded for a token */
    struct secret *token;          /* is sent as it is */
};

void login_free(struct login *login);
/* Fills a zeroed `out`. To have no login is no failure. */
int login_find(const struct spec *spec, const char *registry, struct login *out, struct error *error);
/* Whether a server's text echoes any part of the login. */
bool login_shows_in(const struct login *login, struct span text);

static inline bool login_exists(const struct login *login)
{
    return login->basic || login->identity_token || login->token;
}
