/* Passes bytes both ways, untouched, with half-closes and resets as they come. */
#pragma once

#include "gateway/protocol.h"

/* The `start` of struct protocol. */
void relay_start(struct connection *connection, const struct hello *hello);
