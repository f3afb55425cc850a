/*
 * GitHub mints tokens unasked: one that clones a repository wherever it describes one, and one in each link to a
 * private file or archive. They work from anywhere, so the guest gets none. A link has the secret's placeholder
 * instead.
 */
#pragma once

#include "net/http_head.h"

/* Whether the reply may have such tokens in its body. `rest` is the route's, and may be empty. */
bool github_reply_may_have_tokens(const struct http_head *reply, struct span rest);
/* Copies the JSON without its tokens. False if it is malformed. */
bool github_withhold_in_json(struct span json, const char *placeholder, struct buf *out);
void github_withhold_in_redirect(struct http_head *reply, const char *placeholder);

/* For a request that follows such a link: moves the placeholder into Authorization, where the swap finds it. */
void github_redeem_link(struct http_head *request, const char *placeholder);
