/*
 * Decides whether a connection is refused, relayed untouched, or read request by request. The dialled address says
 * which names the connection may be for, and its first bytes, which are only peeked at, say which of those it is for.
 */
#pragma once

#include "gateway/connection.h"

/* Takes over a connection whose destination is set. */
void flow_start(struct connection *connection);
/*
 * Where the kernel cannot redirect, the guest is told to use the gateway as its explicit HTTP proxy. The destination is
 * then read from the first request, and the same rules apply.
 */
void flow_start_as_proxy(struct connection *connection);
/* Takes back a connection whose server turned out not to speak HTTP inside TLS: dials again, and relays. */
void flow_relay_anew(struct connection *connection);
