/* --help and the manual pages, which both come from the tables of commands and options. */
#pragma once

#include "cli/command.h"

/* With a `group`, only the commands whose names start with that word. */
void help_print_commands(const char *group);
void help_print_command(const struct cli_command *command);
/* The manual page of a command, or with NULL hushbox(1). The build writes the pages with this. */
void help_print_manual(const struct cli_command *command);
/* Visits the library's options that the command takes, and then its own flags. `section` may be NULL. */
void help_each_flag(const struct cli_command *command, void (*section)(const char *title),
                    void (*flag)(const struct own_flag *flag));
