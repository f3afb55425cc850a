/* Where the kernel cannot redirect, the guest is told to use the gateway as its HTTP proxy. The same rules apply. */
#pragma once

#include "gateway/connection.h"

/* Takes over a connection, reads where it wants to go, and passes it on to flow_start(). */
void explicit_proxy_start(struct connection *connection);
