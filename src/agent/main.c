/* The agent: PID 1 of every guest. When it ends, the kernel ends the rest. It never holds a brokered secret. */
#include "backend/vm/guest/init.h"
#include "backend/kubernetes/guest/pod.h"
#include "backend/vm/boot_layout.h"

#include <stdio.h>
#include <termios.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    static struct agent_place place;
    struct error error;

    if (argc > 2 && strcmp(argv[1], POD_WORD) == 0)
        return pod_main(&place, argv + 2);
    /* Anywhere but in a guest of its own, it would kill what is not its to kill. */
    if (getpid() != 1)
        return EXIT_FAILURE;
    if (argc > 1 && strcmp(argv[argc - 1], LAYOUT_BOOT_WORD) == 0 && machine_start(&place, &error) < 0) {
        dprintf(STDERR_FILENO, LAYOUT_COMPLAINT "%s\n", error.message);
        /* The console is slow, and the kernel panics at our end. */
        tcdrain(STDERR_FILENO);
        return EXIT_FAILURE;
    }
    return agent_serve(&place) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
