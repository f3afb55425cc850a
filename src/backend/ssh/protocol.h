/* To and from the helper that runs ssh (proto/helper.h). The helper holds no brokered secret. No I/O. */
#pragma once

#include "base/wire.h"
#include "spec/spec.h"

#define SSH_HELPER "hushbox-remote"

enum ssh_type {
    SSH_CONNECT = 1, /* an ssh_request; fds: the streams of backend/remote/protocol.h */
    SSH_CONNECTED,
};

/* A parsed --host. No member can be mistaken for an option or, in a command of ssh's config, for shell syntax. */
struct ssh_url {
    char user[256]; /* `user` and `port` are empty if ssh's config is to decide */
    char port[8];
    char name[256];
};

/* ssh://[USER@]HOST[:PORT]. The error does not repeat the URL, which may hold a password. */
int ssh_url_parse(struct span url, struct ssh_url *out, struct error *error);

struct ssh_request {
    struct span url;
    struct strv caller;    /* as in a spec */
    struct span workspace; /* from which no program may be run */
    enum workspace_mode workspace_mode;
};

void ssh_put_request(struct buf *out, const struct ssh_request *request);
/* The spans point into the message. The caller frees `caller`, after a failure too. */
bool ssh_get_request(struct reader *reader, struct ssh_request *out);
