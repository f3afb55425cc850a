/* MCP's tools. tools.json says what each takes; here each becomes an operation, and its result becomes text. */
#pragma once

#include "serve/tenant.h"

json_t *tools_list(void);
/* A tool's result, or NULL if there is no such tool. `arguments` is an object or NULL. */
json_t *tools_call(struct tenant *tenant, const char *name, json_t *arguments, int cancel_fd);
