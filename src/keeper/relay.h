/*
 * A keeper that `hushbox remote` starts. It starts a backend and passes the guest's channel on, with the guest's
 * network added where the agent does not tunnel that itself. The caller's keeper has the commands, the gateway and the
 * secrets.
 */
#pragma once

#include "keeper/sandbox.h"

/* The whole life of a sandbox with LAUNCH_RELAY. Takes over `caller_fd`. */
int relay_run(struct sandbox *sandbox, int caller_fd, struct error *error);
