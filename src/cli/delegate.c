/* Becomes hushbox-serve, with the same arguments. */
#include "cli/cli.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int service_enter(char **argv)
{
    /* An install, and the build tree. */
    static const char *const places[] = { "../libexec/hushbox", "." };
    char here[PATH_MAX] = "", path[PATH_MAX + 64];
    char *slash = readlink("/proc/self/exe", here, sizeof(here) - 1) > 0 ? strrchr(here, '/') : NULL;

    for (size_t i = 0; slash && i < COUNT(places) && (i == 0 || errno == ENOENT); i++) {
        snprintf(path, sizeof(path), "%.*s/%s/hushbox-serve", (int)(slash - here), here, places[i]);
        execv(path, argv);
    }
    return refuse("cannot run hushbox-serve: %s; install hushbox again, and move an install only as a whole",
                  strerror(errno));
}

int service_mcp(struct invocation *invocation)
{
    return finish(invocation, -ENOSYS);
}

int service_http(struct invocation *invocation)
{
    return finish(invocation, -ENOSYS);
}
