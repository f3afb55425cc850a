#include "cli/command.h"

#include "cli/print.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

const struct cli_command *command_at(size_t index)
{
    static const struct cli_command *const tables[] = { run_commands, sandbox_commands, store_commands, tool_commands };

    for (size_t t = 0; t < COUNT(tables); t++)
        for (const struct cli_command *command = tables[t]; command->name; command++)
            if (index-- == 0)
                return command;
    return NULL;
}

int command_exec_helper(const char *name, char **argv)
{
    /* An install, and the build tree. */
    static const char *const places[] = { "../libexec/hushbox", "." };
    char here[PATH_MAX] = "", path[PATH_MAX + 64];
    char *slash = readlink("/proc/self/exe", here, sizeof(here) - 1) > 0 ? strrchr(here, '/') : NULL;

    for (size_t i = 0; slash && i < COUNT(places) && (i == 0 || errno == ENOENT); i++) {
        snprintf(path, sizeof(path), "%.*s/%s/%s", (int)(slash - here), here, places[i], name);
        execv(path, argv);
    }
    return refuse("cannot run %s: %s; install hushbox again, and move an install only as a whole", name,
                  strerror(errno));
}
