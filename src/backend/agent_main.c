/* The agent: PID 1 of every guest. When it ends, the kernel ends the rest. It never holds a brokered secret. */
#include "backend/agent_main.h"

#include "agent/git_filter.h"
#include "agent/ssh_programs.h"
#include "base/path.h"
#include "proto/stand_in_list.h"

#include <unistd.h>

#define ROW(name) name##_guest_main,
static guest_main *const guest_mains[] = { BACKENDS(NO_GUEST_MAIN, ROW) };

int main(int argc, char **argv)
{
    static struct agent_place place;

    if (argc > 0 && strcmp(path_base(argv[0]), GUEST_FILE_GIT_FILTER) == 0)
        return git_filter_run();
    if (argc > 0 && ssh_programs_include(argv[0]))
        return ssh_programs_run(argc, argv);
    for (size_t i = 0; i < COUNT(guest_mains); i++) {
        int status = guest_mains[i](&place, argc, argv);

        if (status != GUEST_MAIN_DECLINES)
            return status;
    }
    /* Anywhere but in a guest of its own, the agent would kill processes that are not the guest's. */
    return getpid() != 1 || agent_serve(&place) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
