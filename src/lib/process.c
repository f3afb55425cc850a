#include "lib/process.h"

#include "lib/grant.h"
#include "lib/values.h"
#include "store/output.h"

#include <poll.h>
#include <sys/socket.h>

/* How long any one read or write of a built-in command's streams may wait. */
#define PATIENCE_SECONDS 60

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

/* Runs the handle's command in a running sandbox. On success, `*out` has taken over `launch`. */
static int exec(struct hushbox_sandbox *sandbox, struct hushbox_spec *handle, struct launch *launch,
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

    return r < 0 ? r : values_mask_again(handle, stored, error);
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
        (r = exec(sandbox, spec, &launch, out, inner(error))) < 0)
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

void builtin_free(struct builtin *builtin)
{
    fd_close(&builtin->in_fd);
    fd_close(&builtin->out_fd);
    fd_close(&builtin->error_fd);
    hushbox_process_free(TAKE(builtin->process));
    launch_free(&builtin->files_only);
    fd_close(&builtin->lock_fd);
}

static int take_stream(struct hushbox_process *process, int stream)
{
    struct timeval patience = { .tv_sec = PATIENCE_SECONDS };
    int fd = hushbox_process_take_stream(process, stream);

    setsockopt(fd, SOL_SOCKET, stream == STDIN_FILENO ? SO_SNDTIMEO : SO_RCVTIMEO, &patience, sizeof(patience));
    return fd;
}

int builtin_start(struct builtin *builtin, struct hushbox_sandbox *sandbox, const char *const *words, bool may_start,
                  struct error *error)
{
    AUTO_LAUNCH struct launch launch = LAUNCH_INIT(LAUNCH_STREAMS | LAUNCH_BUILTIN);
    AUTO_HANDLE struct hushbox_spec *handle = calloc(1, sizeof(*handle));
    int r = handle ? hushbox_spec_set_command(handle, words, NULL) : -ENOMEM;

    if (r < 0)
        return error_memory(error);
    /* The lock also rules out a keeper that another caller started for the files alone, and may end at any time. */
    if (may_start &&
        ((r = builtin->lock_fd = sandbox_lock(sandbox, error)) < 0 || (r = sandbox_settle(sandbox, error)) < 0))
        return r;
    if (!may_start || r)
        fd_close(&builtin->lock_fd);
    else if ((r = sandbox_start_for_files(sandbox, builtin->values, &builtin->files_only, error)) < 0)
        return r;
    if ((r = exec(sandbox, handle, &launch, &builtin->process, error)) < 0)
        return r;
    builtin->in_fd = take_stream(builtin->process, STDIN_FILENO);
    builtin->out_fd = take_stream(builtin->process, STDOUT_FILENO);
    builtin->error_fd = take_stream(builtin->process, STDERR_FILENO);
    return 0;
}

int builtin_finish(struct builtin *builtin, int r, struct error *error)
{
    struct pollfd events = { .fd = hushbox_process_event_fd(builtin->process), .events = POLLIN };
    const struct hushbox_event *event = NULL;
    AUTO_BUF struct buf why = { 0 };

    if (r < 0 && r != -EPIPE && r != -ECONNRESET)
        return r;
    fd_close(&builtin->in_fd);
    fd_read_all(builtin->error_fd, &why, ERROR_MAX_BYTES);
    while (!event || event->kind != HUSHBOX_EVENT_ENDED) {
        int ready = poll(&events, 1, PATIENCE_SECONDS * 1000);

        if (ready == 0 || (ready < 0 && errno != EINTR))
            return error_set(error, -ETIMEDOUT, "hear from the sandbox");
        if (ready > 0)
            event = hushbox_process_next_event(builtin->process);
    }
    if (event->exit_code == 0)
        return r;
    if (event->reason == HUSHBOX_REASON_EXITED && buf_len(&why))
        return error_report(error, -event->exit_code, "in the sandbox: %s", buf_string(&why));
    return error_report(error, -EIO, "%s",
                        event->message[0] ? event->message : "the sandbox cut the work short; try again");
}
