/* To and from the helper that runs ssh (proto/helper.h). It holds no brokered secret. */
#pragma once

#include "base/wire.h"
#include "spec/spec.h"

#define SSH_HELPER "hushbox-remote"

enum ssh_type {
    SSH_CONNECT = 1, /* an ssh_request; fds: the streams of backend/remote/protocol.h */
    SSH_CONNECTED,
};

struct ssh_request {
    struct span url;
    struct strv caller;    /* as in a spec */
    struct span workspace; /* from which no program may be run */
    enum workspace_mode workspace_mode;
};

void ssh_put_request(struct buf *out, const struct ssh_request *request);
/* The spans point into the message. The caller frees `caller`, after a failure too. */
bool ssh_get_request(struct reader *reader, struct ssh_request *out);
