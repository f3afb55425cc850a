/* The caller's own SSH agent. */
#pragma once

#include "base/error.h"
#include "base/strv.h"

/* Never waits. Returns a descriptor that does not block, or a negative errno. */
int callers_agent_connect(const char *path);
/* Adds an SSH_FACT_AGENTS_KEY for each of the agent's keys, and refuses an agent that has none. May wait. */
int callers_agent_list_keys(const char *path, struct strv *facts, struct error *error);
/* The agent's key that is `blob` with or without a certificate: steps through them, up to a NULL. `*at` starts at 0. */
const char *callers_agent_next_like(struct strv *facts, struct span blob, size_t *at);
