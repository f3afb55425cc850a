/* What a request to a login's target is for, as far as its method and path tell. */
#pragma once

#include "net/http_head.h"
#include "policy/url_path.h"

/* Whether a path has only the usual names of OAuth's endpoints, so that a guest cannot have it lead to a store. */
bool login_path_is_plain(struct span path);
/* Where OAuth servers take a refresh. */
bool login_path_grants_tokens(const struct url_path *path);
/* Google's /tokeninfo, which takes the token that it describes as a parameter too. */
bool login_path_describes_token(const struct url_path *path);
/* Whether the request may be a logout or a revocation. `may_be_overridden` is for a head that names a second method. */
bool login_path_logs_out(struct span method, bool may_be_overridden, const struct url_path *path);
