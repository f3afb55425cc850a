/* Puts the values of minted tokens and cookies back into a request for their owners' targets. */
#pragma once

#include "credential/hook.h"
#include "credential/minted/purpose.h"

bool minted_is_mentioned(const struct spec_secret *owner, const struct http_head *request);
/* Removes each credential header and cookie that has a stale placeholder. Returns whether there was one. */
bool minted_drop_stale(struct http_head *request);

/* Both note the use of the owners of what they swap. */
void minted_swap_in_head(struct hook_call *call);
/* For a token request's form or JSON. Sets `refresh_token` to the placeholder that it had under that name. */
void minted_swap_in_body(struct hook_call *call, const struct purpose *purpose, struct span endpoint,
                         struct buf *refresh_token);
