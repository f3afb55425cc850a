#include "lib/process.h"

#include "lib/environment.h"
#include "lib/grant.h"
#include "lib/launch.h"
#include "lib/sandbox.h"
#include "store/output.h"

struct hushbox_process {
    struct launch launch;
    bool is_exec; /* the library then writes the status file, and not the keeper */
    struct hushbox_event event;
    struct error text;
};

const char *hushbox_reason_name(enum hushbox_reason reason)
{
    return output_reason_name(reason);
}

void hushbox_process_free(struct hushbox_process *process)
{
    if (process)
        launch_free(&process->launch);
    free(process);
}

static int adopt(struct launch *launch, bool is_exec, struct hushbox_process **out, struct error *error)
{
    struct hushbox_process *process = calloc(1, sizeof(*process));

    if (!process)
        return error_memory(error);
    process->launch = *launch;
    process->is_exec = is_exec;
    process->event.message = process->text.message;
    *launch = (struct launch)LAUNCH_INIT(0);
    *out = process;
    return 0;
}

static void take_options(struct launch *launch, const struct hushbox_start_options *given)
{
    if (given)
        memcpy(&launch->options, given, MIN(given->size, sizeof(launch->options)));
}

int hushbox_run(struct hushbox_spec *spec, const struct hushbox_start_options *options, struct hushbox_process **out,
                struct hushbox_error *error)
{
    AUTO_LAUNCH struct launch launch = LAUNCH_INIT(LAUNCH_COMMAND | LAUNCH_STREAMS);
    int r = handle_compile(spec, inner(error));

    take_options(&launch, options);
    if (r == 0 && spec_is_on(&spec->spec, OPTION_DETACH))
        r = error_refuse(inner(error), "this spec is detached; give it to hushbox_create()");
    if (r < 0 || (r = launch_new(spec, &launch, inner(error))) < 0 ||
        (r = adopt(&launch, false, out, inner(error))) < 0)
        hushbox_spec_report_refusal(spec);
    return r;
}

int process_exec(struct hushbox_sandbox *sandbox, struct hushbox_spec *handle, struct launch *launch,
                 struct hushbox_process **out, struct error *error)
{
    AUTO_MESSAGE struct message request = { .type = CONTROL_EXEC };
    AUTO_MESSAGE struct message answer = { 0 };
    AUTO(fds_free) struct fds streams = { 0 };
    struct control_launch described;
    int r;

    if ((r = sandbox_connect(sandbox, &launch->keeper, error)) < 0 ||
        (r = output_open(&handle->spec, OPTION_STATUS_FILE, &launch->status_fd, error)) < 0 ||
        (r = launch_describe(launch, &streams, &described, error)) < 0)
        return r;
    control_exec_put(&request, &handle->spec, &described);
    if ((r = launch_ask(&launch->keeper, handle, &request, &answer, error)) == -EPIPE)
        return error_report(error, -ESRCH, "'%s' has just stopped; start it with 'hushbox start %s'", sandbox->name,
                            sandbox->name);
    return r < 0 ? r : adopt(launch, true, out, error);
}

/* An env file may be the one that the sandbox's secrets come from, or that a revoked one came from. */
static int mask_env_files(const struct hushbox_sandbox *sandbox, struct hushbox_spec *handle, struct error *error)
{
    AUTO_HANDLE struct hushbox_spec *stored = NULL;
    int r = sandbox_read_spec(sandbox->caller, sandbox->name, &stored, error);

    return r < 0 ? r : environment_give_again(handle, stored, error);
}

int hushbox_sandbox_exec(struct hushbox_sandbox *sandbox, struct hushbox_spec *spec,
                         const struct hushbox_start_options *options, struct hushbox_process **out,
                         struct hushbox_error *error)
{
    AUTO_LAUNCH struct launch launch =
        LAUNCH_INIT(spec_is_on(&spec->spec, OPTION_DETACH) ? LAUNCH_DETACHED : LAUNCH_STREAMS);
    int r;

    take_options(&launch, options);
    if ((r = spec_check_use(&spec->spec, HUSHBOX_OPTION_EXEC, inner(error))) < 0 ||
        (spec->grant && (r = grant_compile_exec(spec, inner(error))) < 0) ||
        (r = handle_resolve(spec, 0, inner(error))) < 0 ||
        (spec_get(&spec->spec, OPTION_ENV_FILE) && (r = mask_env_files(sandbox, spec, inner(error))) < 0) ||
        (r = process_exec(sandbox, spec, &launch, out, inner(error))) < 0)
        hushbox_spec_report_refusal(spec);
    return r;
}

int hushbox_process_take_stream(struct hushbox_process *process, int stream)
{
    return stream >= 0 && stream < (int)COUNT(process->launch.streams) ? fd_take(&process->launch.streams[stream]) : -1;
}

int hushbox_process_event_fd(const struct hushbox_process *process)
{
    return process->launch.keeper.fd;
}

const struct hushbox_event *hushbox_process_next_event(struct hushbox_process *process)
{
    struct hushbox_event *event = &process->event;
    AUTO_MESSAGE struct message message = { 0 };

    if (event->kind == HUSHBOX_EVENT_ENDED)
        return event;

    int r = message_receive(process->launch.keeper.fd, &message);
    bool is_lost = r < 0 || control_event_get(&message, event, &process->text) < 0;
    if (is_lost) {
        *event =
            (struct hushbox_event){ HUSHBOX_EVENT_ENDED, event->message, HUSHBOX_EXIT_REFUSED, HUSHBOX_REASON_REFUSED };
        if (r == -EPIPE)
            error_format(&process->text, 0, "the keeper was killed, which ended the sandbox; run the command again");
        else
            error_format(&process->text, r < 0 ? r : -EPROTO, "hear how the command fares");
    }
    if (event->kind == HUSHBOX_EVENT_ENDED && process->launch.status_fd >= 0 && (is_lost || process->is_exec))
        output_write_status(process->launch.status_fd, event->exit_code, event->reason);
    return event;
}

int hushbox_process_signal(struct hushbox_process *process, int signal_number)
{
    return message_send(process->launch.keeper.fd, CONTROL_SIGNAL, NUMBER32_BODY(signal_number), NULL, 0);
}

int hushbox_process_resize(struct hushbox_process *process, unsigned short rows, unsigned short columns)
{
    AUTO_BUF struct buf body = { 0 };

    window_size_put(&body, &(struct window_size){ rows, columns });
    return body.failed ? -ENOMEM : message_send(process->launch.keeper.fd, CONTROL_RESIZE, buf_span(&body), NULL, 0);
}
