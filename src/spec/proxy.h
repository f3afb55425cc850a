/* The company proxy: its URL, and what goes around it. */
#pragma once

#include "base/error.h"
#include "base/secret.h"
#include "policy/name.h"

struct proxy {
    bool is_set;
    struct authority at;
    struct secret *login; /* USER:PASSWORD, or NULL */
};

/* Parses http://[USER:PASSWORD@]HOST[:PORT]. No error echoes any part of the URL, which may hold a password. */
int proxy_parse(struct span url, struct proxy *out, struct error *error);
/* Whether a NO_PROXY list has the destination. Either `name` or `address` may be NULL, and `port` 0. */
bool proxy_is_bypassed(struct span no_proxy, const char *name, const struct address *address, uint16_t port);
