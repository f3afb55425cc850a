/* Puts the values of a secret's minted tokens and cookies back into a request for that secret's targets. */
#pragma once

#include "net/http_head.h"
#include "spec/spec.h"

bool minted_is_mentioned(const struct spec_secret *owner, const struct http_head *request);
/* Removes each credential header and cookie that has a stale placeholder. Returns whether there was one. */
bool minted_drop_stale(struct http_head *request);

/* Both return whether they swapped anything. */
bool minted_swap_in_head(const struct spec_secret *owner, struct http_head *request);
/* For a token request's form or JSON. Sets `refresh_token` to the placeholder that it had under that name. */
bool minted_swap_in_body(const struct spec_secret *owner, struct buf *body, struct buf *refresh_token);
