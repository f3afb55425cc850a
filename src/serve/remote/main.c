/* hushbox-remote: the server that `hushbox remote` becomes, and on the client's machine the helper that reaches one. */
#include "backend/remote/multiplexer.h"
#include "backend/remote/remote.h"
#include "hushbox.h"
#include "serve/remote/session.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

static int serve_stdio(void)
{
    if (isatty(STDIN_FILENO)) {
        fprintf(stderr, "hushbox: this is the far end of --host, and is run by ssh; see 'hushbox run --help'\n");
        return HUSHBOX_EXIT_REFUSED;
    }
    signal(SIGPIPE, SIG_IGN);
    /* The guest's variables pass through. */
    prctl(PR_SET_DUMPABLE, 0);

    int r = multiplexer_serve(remote_session_run);
    if (r < 0)
        fprintf(stderr, "hushbox: cannot serve the connection: %s\n", strerror(-r));
    return r < 0 ? HUSHBOX_EXIT_REFUSED : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    return argc == 2 && strcmp(argv[1], "remote") == 0 ? serve_stdio() : remote_client_main();
}
