/* TLS toward a Postgres client, and what a login binds itself to on either side. */
#pragma once

#include "gateway/connection.h"

#include <openssl/ssl.h>

#define POSTGRES_ALPN "\x0apostgresql"

/* Whether a list of ALPN's has Postgres. */
bool postgres_is_offered(struct span protocols);
/* The handshake has yet to run. NULL without memory. */
SSL *postgres_tls_toward_guest(struct connection *connection);
/* The server that the guest has named in its handshake; empty for none. `guest` may be NULL. */
struct name postgres_server_name(const SSL *guest);
/* Adds a certificate's hash as RFC 5929 has it, or nothing if it has none. `certificate` may be NULL. */
void postgres_add_binding(struct buf *out, X509 *certificate);
