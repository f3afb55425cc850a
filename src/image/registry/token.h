/* Meeting a registry's challenge. */
#pragma once

#include "image/registry/registry.h"

/*
 * Appends the value of an Authorization header, or nothing if there is none to be had. Then `response` is what the
 * token service said, if it was asked. The caller holds the registry's lock.
 */
int token_answer(struct client *client, const struct challenge *challenge, struct buf *out,
                 struct http_response *response, struct error *error);
