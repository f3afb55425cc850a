/* --host: ssh reaches `hushbox remote` on another machine, and one of that machine's backends confines the guest. */
#pragma once

#include "backend/remote/remote.h"
#include "backend/ssh/protocol.h"

/* The backend's `mark`: a file that holds the sandbox's --host. */
#define SSH_MARK "host"

/* Connects `remote`, a REMOTE_INIT(SSH_HELPER). ssh gets variables from `caller`, and is never run from a workspace. */
int ssh_connect(struct remote *remote, const char *url, const struct strv *caller, const struct spec *spec,
                struct error *error);
