/*
 * The gateway's last job: passing on what the guest sent before it ended. A program takes its bytes to be on their way
 * once its socket has them, so it may exit with megabytes still in its socket, in the channel, or in our own queues.
 */
#pragma once

#include "gateway/connection.h"

/* For GATEWAY_FINISH. It may be called again, to give up. */
void finish_begin(struct gateway *gateway, enum gateway_patience patience);
/* Runs the loop until all is passed on. If it gives up, it resets those connections and tells the keeper. */
void finish_run(struct gateway *gateway);
/* For a connection that its server has cut, with bytes of the guest's still to go. */
void finish_note_refusal(const struct connection *connection);
