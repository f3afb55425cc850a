/* Idempotency-Key. Each key is kept in memory, with a digest of its request and, once there is one, its reply. */
#pragma once

#include "serve/api_request.h"

/* As routes_run(), but a key that has been seen gets the reply that it got before. */
void replay_run(struct api_request *request, const char *key);
