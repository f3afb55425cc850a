#include "proto/control.h"

static size_t count_streams(const struct control_launch *launch)
{
    return launch->flags & LAUNCH_STREAMS ? 3 : launch->flags & LAUNCH_RELAY ? 1 : 0;
}

static int refuse(struct error *error)
{
    return error_set(error, -EPROTO, "read the request");
}

void control_exec_put(struct message *out, const struct spec *options, const struct control_launch *launch)
{
    spec_put(&out->body, options, FOR_KEEPER);
    wire_put_u32(&out->body, launch->flags);
    wire_put_u32(&out->body, launch->start_flags);
    window_size_put(&out->body, &launch->size);
    for (size_t i = 0; i < count_streams(launch); i++)
        out->fds[out->fd_count++] = fd_take(&launch->stream_fds[i]);
}

static int get_launch(struct message *message, struct reader *body, struct spec *spec, struct control_launch *out,
                      struct error *error)
{
    int r = spec_get_compiled(body, spec, error);

    if (r < 0)
        return r;
    out->flags = wire_get_u32(body);
    out->start_flags = wire_get_u32(body);
    out->stream_fds = message->fds;
    return window_size_get(body->rest, &out->size) < 0 ? refuse(error) : 0;
}

int control_exec_get(struct message *message, struct reader *body, struct spec *options, struct control_launch *out,
                     struct error *error)
{
    int r = get_launch(message, body, options, out, error);

    return r == 0 && message->fd_count != (out->flags & LAUNCH_STREAMS ? 3 : 0) ? refuse(error) : r;
}

/* A control_run's descriptors, in the order in which they follow the streams in a message. */
#define RUN_FDS(run) \
    { \
        &(run)->status_fd, &(run)->audit_fd, &(run)->learn_fd, &(run)->folders_fd, &(run)->folder_fd, &(run)->disk_fd, \
            &(run)->running_fd \
    }

void control_run_free(struct control_run *run)
{
    int *const fds[] = RUN_FDS(run);

    for (size_t i = 0; i < COUNT(fds); i++)
        fd_close(fds[i]);
    fds_free(&run->holds);
}

int control_run_put(struct message *out, const struct spec *spec, struct control_run *run)
{
    int *const fds[] = RUN_FDS(run);

    control_exec_put(out, spec, &run->launch);
    for (size_t i = 0; i < COUNT(fds); i++)
        if (*fds[i] >= 0)
            out->fds[out->fd_count++] = fd_take(fds[i]);
    if (out->fd_count + run->holds.count > MESSAGE_MAX_FDS)
        return -EMSGSIZE;
    for (size_t i = 0; i < run->holds.count; i++)
        out->fds[out->fd_count++] = fd_take(&run->holds.items[i]);
    return 0;
}

int control_run_get(struct message *message, struct reader *body, struct spec *spec, struct control_run *out,
                    struct error *error)
{
    int r = get_launch(message, body, spec, &out->launch, error);

    if (r < 0)
        return r;

    int *const fds[] = RUN_FDS(out);
    const bool applies[COUNT(fds)] = {
        spec_get(spec, OPTION_STATUS_FILE),
        spec_get(spec, OPTION_AUDIT),
        spec_get(spec, OPTION_LEARN),
        spec->storage.folder[0],
        spec->storage.folder[0],
        out->launch.flags & LAUNCH_DISK,
        spec->storage.is_named,
    };
    size_t next = count_streams(&out->launch);

    for (size_t i = 0; i < COUNT(fds); i++)
        if (applies[i])
            *fds[i] = message_take_fd(message, next++);
    if (next > message->fd_count)
        return refuse(error);
    while (next < message->fd_count)
        if (fds_add(&out->holds, message_take_fd(message, next++)) < 0)
            return error_memory(error);
    return 0;
}

void control_doctor_put(struct buf *out, const struct spec *spec, const struct strv *environment)
{
    spec_put(out, spec, FOR_KEEPER);
    wire_put_strv(out, environment);
}

int control_doctor_get(struct reader *body, struct spec *spec, struct error *error)
{
    int r = spec_get_compiled(body, spec, error);

    wire_get_strv(body, &spec->source_environment);
    return r == 0 && body_end(body) < 0 ? refuse(error) : r;
}

void control_check_put(struct buf *out, const struct control_check *check)
{
    wire_put_blob(out, check->part);
    wire_put_blob(out, check->name);
    wire_put_u8(out, check->is_essential);
    wire_put_u8(out, check->works);
    wire_put_blob(out, check->detail);
}

int control_check_get(struct span *checks, struct control_check *out)
{
    struct reader reader = reader_of(*checks);

    out->part = wire_get_blob(&reader);
    out->name = wire_get_blob(&reader);
    out->is_essential = wire_get_u8(&reader);
    out->works = wire_get_u8(&reader);
    out->detail = wire_get_blob(&reader);
    *checks = reader.rest;
    return reader.failed ? -EPROTO : 0;
}

void control_stop_put(struct buf *out, const struct control_stop *stop)
{
    wire_put_u64(out, stop->grace_ms);
    wire_put_u8(out, stop->removes);
}

struct control_stop control_stop_get(struct reader *body)
{
    uint64_t grace_ms = wire_get_u64(body);

    return (struct control_stop){ grace_ms, wire_get_u8(body) };
}

int control_event_send(int socket_fd, const struct hushbox_event *event)
{
    /* The body is on the stack, so that a caller hears of the end even when memory has run out. */
    struct {
        uint8_t kind, exit_code, reason;
        char text[ERROR_MAX_BYTES];
    } bytes = { (uint8_t)event->kind, (uint8_t)event->exit_code, (uint8_t)event->reason };
    size_t len = strnlen(event->message, sizeof(bytes.text));
    struct span body = span_make(&bytes, sizeof(bytes) - sizeof(bytes.text) + len);

    memcpy(bytes.text, event->message, len);
    if (event->kind == HUSHBOX_EVENT_ENDED)
        return message_send(socket_fd, CONTROL_EVENT, body, NULL, 0);
    return message_offer(socket_fd, CONTROL_EVENT, body);
}

int control_event_get(const struct message *message, struct hushbox_event *out, struct error *text)
{
    struct reader reader = reader_of(buf_span(&message->body));

    *out = (struct hushbox_event){ .kind = wire_get_u8(&reader), .message = text->message };
    out->exit_code = wire_get_u8(&reader);
    out->reason = wire_get_u8(&reader);
    error_format(text, 0, "%.*s", SPAN_ARG(reader.rest));
    return message->type != CONTROL_EVENT || reader.failed ? -EPROTO : 0;
}
