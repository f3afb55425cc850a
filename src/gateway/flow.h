/*
 * Decides what becomes of a connection. Its address says which names it may be for; its first bytes, which are only
 * peeked at, say which one it is for. It is then refused, relayed untouched, or read request by request.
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
/* Takes back a connection whose server has turned out not to speak HTTP in its TLS: dials that again, and relays. */
void flow_relay_anew(struct connection *connection);
