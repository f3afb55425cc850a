/* The agent: PID 1 of every guest. When it ends, the kernel ends the rest. It never holds a brokered secret. */
#include "agent/agent.h"

#include <unistd.h>

int main(void)
{
    static struct agent_place place;

    /* Anywhere but in a guest of its own, it would kill what is not its to kill. */
    if (getpid() != 1)
        return EXIT_FAILURE;
    return agent_serve(&place) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
