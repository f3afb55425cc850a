/* Reads flags by the library's table of options. No error echoes a flag's argument or an operand. */
#pragma once

#include "cli/command.h"

/* Returns 0, 1 if help was asked for, or -EINVAL with the reason. Wipes values in `argv`. */
int arguments_parse(char **argv, struct invocation *out);
/* The argument of one of the command's own flags, or NULL. */
const char *argument_of(const struct invocation *invocation, const char *flag);
/* Has the spec take the values that come on the descriptor of --values-fd, if that flag was given. */
int arguments_read_values(struct invocation *invocation);
/* For a command that runs for long: its environment may hold secrets that no option names. */
void arguments_wipe_environment(void);
