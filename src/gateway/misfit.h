/* A secret's host that is reached in a protocol in which nothing is swapped, so that it gets the placeholder. */
#pragma once

#include "gateway/connection.h"

/* Tells the user if a secret may have been meant for the connection. Without `is_other`, only its port can show that.
 */
void misfit_report(const struct connection *connection, bool is_other);
/* For a connection inside TLS that must be HTTP, while no request has come: takes what each side has sent. */
void misfit_check_first_bytes(const struct connection *connection, struct span guests, struct span servers);
