/*
 * Terminates a connection's TLS, in two handshakes. The server's comes first: the guest is answered only once the
 * server is verified, and in the protocol that the server chose, so nothing has to be translated. Contexts are made,
 * and roots parsed, only when first needed.
 */
#pragma once

#include "gateway/protocol.h"
#include "store/ca_roots.h"

#include <openssl/ssl.h>

/* Makes the CA, takes over the roots, and writes the body of GATEWAY_TRUST. */
int tls_new(struct roots *roots, struct tls **out, struct buf *trust, struct error *error);
/* Takes over a connection that has both its sockets, and passes it on to session_start() or flow_relay_anew(). */
void tls_terminate(struct connection *connection, const struct hello *hello);
/* Reports a guest that hung up after seeing the gateway's certificate, perhaps because it does not trust the CA. */
void tls_report_hang_up(const struct connection *connection);

/* The rest is for a protocol that runs its own handshakes. What makes something returns NULL without memory. */

/* The name, or else the address, that a certificate for the destination has. */
struct name tls_host_of(const struct destination *destination);
/* Verifies that the server is `host`, a name or an address, and offers it the `protocols`. */
SSL *tls_toward_server(struct tls *tls, int fd, const char *host, struct span protocols);
SSL_CTX *tls_new_context(const SSL_METHOD *method);
/* Has a handshake with the guest present a certificate of the sandbox's CA for `host`. */
bool tls_use_certificate(struct tls *tls, SSL *guest, const char *host);
