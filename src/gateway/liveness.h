/*
 * A client's TCP keep-alives are answered by the guest's own kernel, so a dead server would look alive. The gateway
 * probes each server itself, and while one is silent the client's probes get no answer either. The client thus gives
 * up when it would have without hushbox, and one that sets no keep-alives sits out an outage.
 */
#pragma once

#include "gateway/connection.h"

/* For a connection that has reached its server. */
void liveness_watch(struct connection *connection);
