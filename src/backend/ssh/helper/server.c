/* The other machine's end. */
#include "backend/ssh/helper/helper.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

int far_main(void)
{
    if (isatty(STDIN_FILENO)) {
        fprintf(stderr, "hushbox: this is the far end of --host, and is run by ssh; see 'hushbox run --help'\n");
        return HUSHBOX_EXIT_REFUSED;
    }
    signal(SIGPIPE, SIG_IGN);
    /* The guest's variables pass through. */
    prctl(PR_SET_DUMPABLE, 0);

    int r = multiplexer_serve(session_run);
    if (r < 0)
        fprintf(stderr, "hushbox: cannot serve the connection: %s\n", strerror(-r));
    return r < 0 ? HUSHBOX_EXIT_REFUSED : EXIT_SUCCESS;
}
