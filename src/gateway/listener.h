/* Takes the guest's connections and datagrams off its sockets, and hands each to the part that deals with it. */
#pragma once

#include "gateway/gateway.h"

/* Once the gateway has its capture. */
int listener_start(struct gateway *gateway);
