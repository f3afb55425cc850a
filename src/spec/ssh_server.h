/* An item of --ssh-agent: [ALIAS=][USER@]HOST[:PORT]. */
#pragma once

#include "base/buf.h"
#include "policy/name.h"

#define SSH_DEFAULT_PORT 22
#define SSH_USER_MAX_BYTES 255

struct ssh_server {
    char alias[NAME_MAX_BYTES + 1];    /* what ssh is told to connect to: without an ALIAS, the host as it was typed */
    char user[SSH_USER_MAX_BYTES + 1]; /* empty for any */
    char host[NAME_MAX_BYTES + 1];     /* a canonical name, or an address without brackets */
    uint16_t port;
    bool has_alias, has_port;
    bool is_local; /* on the host's loopback */
};

bool ssh_server_parse(struct span item, struct ssh_server *out);
/* Adds the rule that allows the server. */
void ssh_server_add_rule(struct buf *out, const struct ssh_server *server);
