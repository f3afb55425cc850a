#include "cli/services.h"

#include "cli/commands.h"
#include "cli/print.h"

#include <errno.h>

int service_enter(char **argv)
{
    return command_exec_helper("hushbox-serve", argv);
}

/* Never reached: service_enter() returns only if it fails. */
int service_mcp(struct invocation *invocation)
{
    return finish(invocation, -ENOSYS);
}

int service_http(struct invocation *invocation)
{
    return finish(invocation, -ENOSYS);
}
