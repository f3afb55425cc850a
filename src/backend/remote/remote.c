#include "backend/remote/remote.h"

#include "base/clock.h"
#include "base/fd.h"

#include <poll.h>
#include <sys/socket.h>

int remote_await_helper(struct remote *remote, struct message *answer, struct error *error)
{
    if (fd_await(remote->helper.fd, POLLIN, remote->frame_io.cancel_fd, 0) == -ECANCELED)
        return error_set(error, -ECANCELED, "reach %s", remote->peer);
    return helper_receive(&remote->helper, answer, error);
}

int remote_add_streams(struct remote *remote, struct message *request, struct error *error)
{
    for (size_t i = 0; i < REMOTE_STREAM_COUNT; i++) {
        int r = fd_make_pair(&remote->fds[i], &request->fds[request->fd_count], error);

        if (r < 0)
            return r;
        request->fd_count++;
    }
    remote->frame_io.in_fd = remote->frame_io.out_fd = remote->fds[REMOTE_CONTROL_STREAM];
    return 0;
}

void remote_close(struct remote *remote)
{
    /* Closing the control stream is not enough, as the backend may have a duplicate of its descriptor. */
    shutdown(remote->fds[REMOTE_CONTROL_STREAM], SHUT_RDWR);
    for (size_t i = 0; i < REMOTE_STREAM_COUNT; i++)
        fd_close(&remote->fds[i]);
    helper_close(&remote->helper);
    frame_io_free(&remote->frame_io);
}

int remote_lose(struct remote *remote, int code, struct error *error)
{
    AUTO_MESSAGE struct message last = { 0 };

    if (!remote->loss.message[0]) {
        shutdown(remote->fds[REMOTE_CONTROL_STREAM], SHUT_RDWR);
        if (code == -EPIPE)
            remote->ran_out_of_memory = helper_receive(&remote->helper, &last, &remote->loss) == -ENOMEM;
        else if (code == -EPROTO)
            error_format(&remote->loss, 0, "%s sent nonsense, so the connection was closed; check hushbox there",
                         remote->peer);
        else
            error_format(&remote->loss, code, "hear from hushbox on %s; run 'hushbox doctor' there", remote->peer);
    }
    return error_report(error, code == -EPIPE ? -ENOTCONN : code, "%s", remote->loss.message);
}

int remote_explain(struct remote *remote, int code, struct error *error)
{
    /* The helper closes the control stream first, so that stream shows whether the connection has gone. */
    if (code < 0 && fd_poll(remote->fds[REMOTE_CONTROL_STREAM], POLLRDHUP, 0) > 0)
        remote_lose(remote, -EPIPE, error);
    return code;
}

/* Reads a record and returns its type, or 0 for a notice or a warning, which is kept. */
static int hear_one(struct remote *remote, struct reader *body)
{
    int r = frame_io_get(&remote->frame_io, body);
    struct strv *notes = r == REMOTE_NOTICE ? remote->notices : remote->warnings;
    struct error plain;

    if (r != REMOTE_NOTICE && r != REMOTE_WARNING)
        return r;
    error_format(&plain, 0, "on %s: %.*s", remote->peer, SPAN_ARG(body->rest));
    if (notes && notes->count < REMOTE_MAX_NOTES)
        strv_add(notes, span_of(plain.message));
    return 0;
}

int remote_ask(struct remote *remote, uint8_t type, struct buf *body, struct reader *answer, struct error *error)
{
    bool is_long = type == REMOTE_START || type == REMOTE_SNAPSHOT || type == REMOTE_REMOVE;
    int r;

    remote->frame_io.deadline_ms = clock_now_ms() + (is_long ? REMOTE_WORK_MAX_MS : REMOTE_END_MAX_MS);
    frame_io_add(&remote->frame_io, type, body);
    for (r = remote->loss.message[0] ? -EPIPE : frame_io_flush(&remote->frame_io); r == 0;)
        r = hear_one(remote, answer);
    if (r == REMOTE_REFUSED)
        return error_refuse(error, "on %s: %.*s", remote->peer, SPAN_ARG(answer->rest));
    return r == REMOTE_DONE ? 0 : remote_lose(remote, r < 0 ? r : -EPROTO, error);
}

int remote_ask_hushbox(struct remote *remote, enum remote_record type, const struct remote_request *request,
                       struct reader *answer, struct error *error)
{
    AUTO_BUF struct buf body = { 0 };

    remote_put_request(&body, request);
    return remote_ask(remote, (uint8_t)type, &body, answer, error);
}

int remote_hear(struct remote *remote, struct error *error)
{
    struct reader body;
    int r = frame_io_has_record(&remote->frame_io) ? 0 : frame_io_read_ahead(&remote->frame_io);

    while (r == 0 && frame_io_has_record(&remote->frame_io))
        r = hear_one(remote, &body);
    return r == 0 ? 0 : remote_lose(remote, r < 0 ? r : -EPROTO, error);
}

void remote_put_progress(struct buf *out, const struct remote *remote)
{
    wire_put_blob(out, buf_span(&remote->frame_io.in));
    wire_put_blob(out, span_of(remote->loss.message));
    wire_put_u8(out, remote->ran_out_of_memory);
}

void remote_get_progress(struct reader *reader, struct remote *remote)
{
    buf_clear(&remote->frame_io.in);
    buf_add(&remote->frame_io.in, wire_get_blob(reader));
    span_copy(wire_get_blob(reader), remote->loss.message, sizeof(remote->loss.message));
    remote->ran_out_of_memory = wire_get_u8(reader);
    reader->failed |= remote->frame_io.in.failed;
}
