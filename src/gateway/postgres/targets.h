/*
 * Which secrets are passwords for a connection. Postgres's protocol names no host, and hosted databases share their
 * addresses, so each name that the guest has looked up for the address counts, unless its TLS has named one of those.
 */
#pragma once

#include "gateway/connection.h"

/*
 * Whether `secret` is a password, and is bound to the connection's server. `server_name` may be NULL. Unless NULL, `as`
 * gets the destination under the name that it is bound to.
 */
bool postgres_binds(const struct connection *connection, const struct name *server_name,
                    const struct spec_secret *secret, struct destination *as);
/* The same, for any of the secrets. */
bool postgres_binds_any(const struct connection *connection, const struct name *server_name, struct destination *as);
/* The destination under `server_name`, if the guest got its address for that name and may go there. */
bool postgres_find_named(const struct connection *connection, const struct name *server_name, struct destination *out);
