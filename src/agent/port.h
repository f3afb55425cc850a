/* The guest's end of a connection to a published port. */
#pragma once

#include "proto/channel.h"

/*
 * With `as_outsider`, a server that listens beyond loopback sees the client at an address that is not the guest's own.
 * Images count on that: their servers often trust loopback.
 */
void port_connect(struct channel *channel, uint32_t id, uint16_t port, bool as_outsider);
