/*
 * The keeper: one for each sandbox. It starts the backend and the gateway, and owns the sandbox's life and limits. It
 * has an empty environment and no arguments, and gets all it needs on one socket.
 */
#include "base/fd.h"
#include "keeper/describe.h"
#include "keeper/doctor.h"
#include "keeper/sandbox.h"
#include "proto/control.h"
#include "proto/helper.h"

/* A named sandbox may outlive its caller, so the keeper must not be the caller's child or hold the caller's stderr. */
static int leave_caller(struct error *error)
{
    pid_t pid = dup2(STDOUT_FILENO, STDERR_FILENO) < 0 ? -1 : fork();

    if (pid > 0)
        _exit(EXIT_SUCCESS);
    return pid < 0 ? error_set(error, -errno, "start the keeper") : 0;
}

static int serve(struct message *request, struct reader *body, struct error *error)
{
    AUTO_SPEC struct spec spec = { 0 };
    AUTO(control_run_free) struct control_run run = CONTROL_RUN_INIT;
    int r;

    /* Fork before the request is parsed, because a forked child does not inherit the memory that holds secrets. */
    if (request->type == CONTROL_START && (r = leave_caller(error)) < 0)
        return r;
    switch (request->type) {
    case CONTROL_RUN:
    case CONTROL_START:
        r = control_run_get(request, body, &spec, &run, error);
        /* Wipe the request now: it holds the secrets' values, and a backend may fork. */
        buf_free(&request->body);
        return r < 0 ? r : sandbox_run(PROCESS_CONTROL_FD, &spec, &run, error);
    case CONTROL_DESCRIBE:
        r = spec_get_compiled(body, &spec, error);
        return r < 0 ? r : keeper_describe(PROCESS_CONTROL_FD, &spec, error);
    case CONTROL_DOCTOR:
        r = control_doctor_get(body, &spec, error);
        return r < 0 ? r : keeper_doctor(PROCESS_CONTROL_FD, &spec, error);
    default:
        return error_refuse(error, "the keeper does not know this request; install hushbox again");
    }
}

int main(void)
{
    return helper_main(serve);
}
