/* The Model Context Protocol: its tools, its messages, and `hushbox mcp`. No state is kept between messages. */
#pragma once

#include "serve/service.h"

/* The answer to one message, or NULL if it takes none. */
json_t *mcp_answer(struct tenant *tenant, json_t *message, int cancel_fd);
bool mcp_knows_version(const char *version);
