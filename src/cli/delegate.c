/* Becomes hushbox-serve, with the same arguments. */
#include "cli/cli.h"

#include <errno.h>

int service_enter(char **argv)
{
    return become_helper("hushbox-serve", argv);
}

int service_mcp(struct invocation *invocation)
{
    return finish(invocation, -ENOSYS);
}

int service_http(struct invocation *invocation)
{
    return finish(invocation, -ENOSYS);
}
