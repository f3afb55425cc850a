/* Passes bytes both ways, untouched, with half-closes and resets as they come. */
#pragma once

#include "gateway/connection.h"

/* Takes over a connection that has both its sockets. */
void relay_start(struct connection *connection);
