/* A connection from a published port. */
#pragma once

#include "channel/channel.h"

/* Connects to the guest's loopback, and adds both streams; or ends them at once, if nothing listens there. */
void port_connect(struct channel *channel, uint32_t id, uint16_t port);
