/* The two TLS ends of a terminated connection. Contexts are made, and roots parsed, only when first needed. */
#pragma once

#include "store/ca_roots.h"

#include <openssl/ssl.h>

struct tls;

/* Makes the CA, takes over the roots, and writes the body of GATEWAY_TRUST. */
int tls_new(struct roots *roots, struct tls **out, struct buf *trust, struct error *error);

/* Protocols as ALPN lists them. */
#define TLS_HTTP1 "\x08http/1.1"
#define TLS_HTTP2 "\x02h2"

/* Verifies that the server is `host`, a name or an address, and offers it the `protocols`. */
SSL *tls_toward_server(struct tls *tls, int fd, const char *host, struct span protocols);
/*
 * Presents the guest a certificate for `host`, and follows `server`, which must outlast the handshake: in the protocol,
 * and in asking for a client certificate.
 */
SSL *tls_toward_guest(struct tls *tls, int fd, const char *host, SSL *server);
/* Its name, or the empty span. */
struct span tls_chosen_protocol(const SSL *ssl);
bool tls_server_wants_certificate(const SSL *server);
/* One that has fails its handshake, since the gateway could not present it. */
bool tls_guest_has_certificate(const SSL *guest);
