/*
 * The keeper: one for each sandbox. It starts the backend and the gateway, and owns the sandbox's life and limits. It
 * has an empty environment and no arguments, and gets all it needs on one socket.
 */
#include "base/process.h"
#include "channel/control.h"
#include "keeper/requests.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

static int serve(struct message *request, struct error *error)
{
    struct reader reader = reader_of(buf_span(&request->body));
    AUTO_SPEC struct spec spec = { 0 };

    if (!span_is(wire_get_blob(&reader), HUSHBOX_VERSION))
        return error_refuse(error, "hushbox-keeper is version " HUSHBOX_VERSION ", unlike its caller; install again");
    int r = spec_get_compiled(&reader, &spec, error);
    if (r < 0)
        return r;
    switch (request->type) {
    case CONTROL_RUN:
        return keeper_run(PROCESS_CONTROL_FD, &spec, request, &reader, error);
    case CONTROL_DESCRIBE:
        return keeper_describe(PROCESS_CONTROL_FD, &spec, error);
    case CONTROL_DOCTOR:
        return keeper_doctor(PROCESS_CONTROL_FD, &spec, error);
    default:
        return error_refuse(error, "the keeper does not know this request; install hushbox again");
    }
}

int main(void)
{
    AUTO_MESSAGE struct message request = { 0 };
    struct error error = { "" };

    signal(SIGPIPE, SIG_IGN);
    if (prctl(PR_SET_DUMPABLE, 0) < 0 || chdir("/") < 0 || message_receive(PROCESS_CONTROL_FD, &request) < 0) {
        /* It only gets here when started by hand, or when its caller has already gone. */
        if (isatty(STDIN_FILENO))
            fputs("hushbox-keeper is started by hushbox; see 'hushbox --help'\n", stderr);
        return EXIT_FAILURE;
    }
    if (serve(&request, &error) == 0)
        return EXIT_SUCCESS;
    message_send(PROCESS_CONTROL_FD, CONTROL_REFUSED, span_of(error.message), NULL, 0);
    return EXIT_FAILURE;
}
