/* The Model Context Protocol, over any transport. It keeps no state between messages. */
#pragma once

#include "serve/tenant.h"

/* The answer to one message, or NULL if it takes none. */
json_t *mcp_answer(struct tenant *tenant, json_t *message, int cancel_fd);
json_t *mcp_error(json_t *id, int code, const char *message);
bool mcp_knows_version(const char *version);
