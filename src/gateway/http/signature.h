/* Requests that the client has signed, as for S3, Cloud Storage and Azure. The server refuses one that was changed. */
#pragma once

#include "net/http_head.h"

/* Whether the request says that its signature covers this field, named in lower case. Nothing is verified. */
bool signature_covers(const struct http_head *request, const char *name);
