/*
 * The commands, and their one table, which drives parsing, help, manual pages and completion. Commands reach sandboxes
 * through the public API alone.
 */
#pragma once

#include "cli/arguments.h"

/* NULL past the end. */
const struct cli_command *command_at(size_t index);
/* Has a helper program take over this process. Returns the exit status if the helper cannot be run. */
int command_exec_helper(const char *name, char **argv);
