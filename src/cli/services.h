/*
 * `mcp` and `serve` need libraries that would slow every other command's start. So hushbox-serve is this same command
 * line, linked with src/serve/ in place of cli/services.c, and hushbox hands those two commands over to it.
 */
#pragma once

#include "cli/arguments.h"

/* Call this before anything is parsed or wiped. Returns 0 in hushbox-serve; hushbox itself execs hushbox-serve. */
int service_enter(char **argv);
int service_mcp(struct invocation *invocation);
int service_http(struct invocation *invocation);
