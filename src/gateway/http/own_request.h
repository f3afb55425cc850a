/*
 * A request of the gateway's own, in HTTP/1.1 on a connection of its own to a server that it verifies. No guest, update
 * or ending can cut it short. The caller has judged the destination.
 */
#pragma once

#include "gateway/destination.h"

#define LIMIT_OWN_REPLY_BYTES (256 * KIB)

/* `status` is 0 if no whole response came, and the cause has then been reported. The body is decoded. */
typedef void own_request_done(void *context, unsigned status, struct span body);

/* `text` is the whole request. Calls `done` once, from the event loop, unless this returns false for want of memory. */
bool own_request_send(struct gateway *gateway, const struct destination *destination, struct span text,
                      uint64_t timeout_ms, own_request_done *done, void *context);
