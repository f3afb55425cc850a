/*
 * Terminates a connection's TLS, in two handshakes. The server's comes first: the guest is answered only once the
 * server is verified, and in the protocol that the server chose, so nothing has to be translated. Contexts are made,
 * and roots parsed, only when first needed.
 */
#pragma once

#include "gateway/protocol.h"
#include "store/ca_roots.h"

/* Makes the CA, takes over the roots, and writes the body of GATEWAY_TRUST. */
int tls_new(struct roots *roots, struct tls **out, struct buf *trust, struct error *error);
/* Takes over a connection that has both its sockets, and passes it on to session_start() or flow_relay_anew(). */
void tls_terminate(struct connection *connection, const struct hello *hello);
/* Reports a guest that hung up after seeing the gateway's certificate, perhaps because it does not trust the CA. */
void tls_report_hang_up(const struct connection *connection);
