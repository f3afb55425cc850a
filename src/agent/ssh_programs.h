/* The programs of proto/ssh_files.h, which the agent's own file is under other names. */
#pragma once

#include <stdbool.h>

/* Whether the program was run by one of those names. */
bool ssh_programs_include(const char *path);
/* Returns the exit status. */
int ssh_programs_run(int argc, char **argv);
