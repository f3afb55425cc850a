/* A request, with its redirects and retries. */
#pragma once

#include "image/registry/http.h"

/*
 * Returns 0 for a last response of any status. The request's authorization and form go only to its own origin.
 * With `is_probe`, a server that does not speak TLS is not asked again.
 */
int fetch(CURL **curl, const struct http_settings *settings, const struct http_request *request, bool is_probe,
          struct http_response *response, struct error *error);
