/* A secret's host that is reached in a protocol in which nothing is swapped, so that it gets the placeholder. */
#pragma once

#include "gateway/connection.h"

/*
 * Returns whether a secret may have been meant for the connection, and then tells the user. Unless the protocol
 * `is_other`, only the port can show that.
 */
bool misfit_report(const struct connection *connection, bool is_other);
/*
 * For a connection inside TLS that must be HTTP, while no request has come: takes what each side has sent. Returns
 * whether it must end, as the guest would wait in vain for the server's greeting.
 */
bool misfit_check_first_bytes(const struct connection *connection, struct span guests, struct span servers);
