/* --help, the manual pages and shell completion, which all come from the tables of commands and options. */
#pragma once

#include "cli/commands.h"

/* With a `group`, only the commands whose names start with that word. */
void help_print_commands(const char *group);
void help_print_command(const struct cli_command *command);
/* The manual page of a command, or with NULL hushbox(1). The build writes the pages with this. */
void help_print_manual(const struct cli_command *command);

/* Prints the script for a shell. Negative if there is none. */
int completion_print(const char *shell);
/* Prints what may follow `words`, whose last is the one that is being typed. */
void completion_offer(char **words, int count);
