/* --host: the machine on which a sandbox runs. */
#pragma once

#include "base/error.h"
#include "base/span.h"

/* None of them can be taken for an option or, where ssh's config puts it into a command, for shell syntax. */
struct ssh_url {
    char user[256]; /* each of these two is empty if ssh's config is to decide */
    char port[8];
    char name[256];
};

/* ssh://[USER@]HOST[:PORT]. The error does not repeat it, since it may hold a password. */
int ssh_url_parse(struct span url, struct ssh_url *out, struct error *error);
