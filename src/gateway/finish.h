/*
 * The gateway's last job: passing on what the guest sent before it ended. A program takes its bytes to be on their way
 * once its socket has them, so it may exit with megabytes still in its socket, in the channel, or in our own queues.
 */
#pragma once

#include "gateway/connection.h"

/* Handles GATEWAY_FINISH. A second call, with less patience, makes finish_run() give up sooner. */
void finish_begin(struct gateway *gateway, enum gateway_patience patience);
/* Runs the event loop until all uploads are sent. On giving up, resets the unfinished ones and tells the keeper. */
void finish_run(struct gateway *gateway);
/* Tells the keeper that a server cut the connection while bytes from the guest were still unsent. */
void finish_note_refusal(const struct connection *connection);
