/* A running command, as its caller holds it. */
#include "base/fd.h"
#include "channel/control.h"
#include "lib/internal.h"
#include "store/output.h"

#include <sys/socket.h>

struct hushbox_process {
    struct keeper keeper;
    int streams[3];
    int status_fd; /* for when the keeper cannot write it */
    struct hushbox_event event;
    struct error text;
};

const char *hushbox_reason_name(enum hushbox_reason reason)
{
    return output_reason_name(reason);
}

void hushbox_process_free(struct hushbox_process *process)
{
    if (!process)
        return;
    for (size_t i = 0; i < COUNT(process->streams); i++)
        fd_close(&process->streams[i]);
    fd_close(&process->status_fd);
    keeper_close(&process->keeper);
    free(process);
}

/* Sockets and not pipes: writing to one need not raise SIGPIPE, and a user's pipe memory is capped. */
static int add_streams(struct hushbox_process *process, struct message *request, struct error *error)
{
    for (size_t i = 0; i < COUNT(process->streams); i++) {
        int pair[2];

        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
            return error_set(error, -errno, "make a socket pair");
        process->streams[i] = pair[0];
        request->fds[request->fd_count++] = pair[1];
    }
    return 0;
}

static int add_files(struct hushbox_process *process, const struct spec *spec, struct message *request,
                     struct error *error)
{
    static const enum option_id files[] = { OPTION_STATUS_FILE, OPTION_AUDIT, OPTION_LEARN };

    for (size_t i = 0; i < COUNT(files); i++) {
        int fd, r = output_open(spec, files[i], &fd, error);

        if (r < 0)
            return r;
        if (fd >= 0)
            request->fds[request->fd_count++] = fd;
        /* Emptied, so that nobody takes the last run's status for this one's. */
        if (fd >= 0 && files[i] == OPTION_STATUS_FILE && output_replace(fd, SPAN("")) == 0)
            process->status_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    }
    return 0;
}

static int launch(struct hushbox_process *process, struct hushbox_spec *spec, const struct hushbox_start_options *given,
                  struct hushbox_error *error)
{
    AUTO_MESSAGE struct message request = { .type = CONTROL_RUN };
    AUTO_MESSAGE struct message answer = { 0 };
    struct hushbox_start_options options = { 0 };
    int r;

    if (given)
        memcpy(&options, given, MIN(given->size, sizeof(options)));
    if ((r = hushbox_spec_resolve(spec, 0, error)) < 0)
        return r;
    if (spec_is_on(&spec->spec, OPTION_DRY_RUN))
        return error_refuse(inner(error), "this spec is a dry run; give it to hushbox_spec_describe()");
    wire_put_u32(&request.body, options.flags);
    wire_put_u16(&request.body, options.rows);
    wire_put_u16(&request.body, options.columns);
    if ((r = add_streams(process, &request, inner(error))) < 0 ||
        (r = add_files(process, &spec->spec, &request, inner(error))) < 0)
        return r;
    return keeper_ask(&process->keeper, &spec->spec, &request, &answer, inner(error));
}

int hushbox_run(struct hushbox_spec *spec, const struct hushbox_start_options *options, struct hushbox_process **out,
                struct hushbox_error *error)
{
    struct hushbox_process *process = malloc(sizeof(*process));

    if (!process)
        return error_memory(inner(error));
    *process = (struct hushbox_process){ .keeper.fd = -1, .streams = { -1, -1, -1 }, .status_fd = -1 };
    process->event.message = process->text.message;

    int r = launch(process, spec, options, error);
    if (r < 0) {
        hushbox_process_free(process);
        hushbox_spec_report_refusal(spec);
        return r;
    }
    *out = process;
    return 0;
}

int hushbox_process_take_stream(struct hushbox_process *process, int stream)
{
    return stream >= 0 && stream < (int)COUNT(process->streams) ? fd_take(&process->streams[stream]) : -1;
}

int hushbox_process_event_fd(const struct hushbox_process *process)
{
    return process->keeper.fd;
}

const struct hushbox_event *hushbox_process_next_event(struct hushbox_process *process)
{
    struct hushbox_event *event = &process->event;
    AUTO_MESSAGE struct message message = { 0 };

    if (event->kind == HUSHBOX_EVENT_ENDED)
        return event;
    if (message_receive(process->keeper.fd, &message) < 0 || message.type != CONTROL_EVENT) {
        *event =
            (struct hushbox_event){ HUSHBOX_EVENT_ENDED, event->message, HUSHBOX_EXIT_REFUSED, HUSHBOX_REASON_REFUSED };
        error_format(&process->text, 0, "the keeper was killed, which ended the sandbox; run the command again");
        if (process->status_fd >= 0)
            output_write_status(process->status_fd, event->exit_code, event->reason);
        return event;
    }
    struct reader reader = reader_of(buf_span(&message.body));
    event->kind = wire_get_u8(&reader);
    event->exit_code = wire_get_u8(&reader);
    event->reason = wire_get_u8(&reader);
    error_format(&process->text, 0, "%.*s", SPAN_ARG(reader.rest));
    return event;
}

static int send_number(struct hushbox_process *process, enum control_type type, uint32_t number)
{
    AUTO_BUF struct buf body = { 0 };

    wire_put_u32(&body, number);
    return body.failed ? -ENOMEM : message_send(process->keeper.fd, type, buf_span(&body), NULL, 0);
}

int hushbox_process_signal(struct hushbox_process *process, int signal_number)
{
    return send_number(process, CONTROL_SIGNAL, (uint32_t)signal_number);
}

int hushbox_process_resize(struct hushbox_process *process, unsigned short rows, unsigned short columns)
{
    return send_number(process, CONTROL_RESIZE, (uint32_t)rows << 16 | columns);
}
