#include "backend/remote/remote.h"

#include "base/clock.h"
#include "base/fd.h"
#include "spec/host.h"

#include <poll.h>
#include <sys/socket.h>

int link_await_helper(struct link *link, struct message *answer, struct error *error)
{
    struct pollfd entries[] = { { link->helper.fd, POLLIN, 0 }, { link->frame_io.cancel_fd, POLLRDHUP, 0 } };

    while (poll(entries, COUNT(entries), -1) < 0 && errno == EINTR)
        continue;
    return entries[1].revents ? error_set(error, -ECANCELED, "reach %s", link->host)
                              : helper_receive(&link->helper, answer, error);
}

int link_add_streams(struct link *link, struct message *request, struct error *error)
{
    for (size_t i = 0; i < LINK_STREAM_COUNT; i++) {
        int r = fd_make_pair(&link->fds[i], &request->fds[request->fd_count], error);

        if (r < 0)
            return r;
        request->fd_count++;
    }
    link->frame_io.in_fd = link->frame_io.out_fd = link->fds[REMOTE_CONTROL];
    return 0;
}

int link_open(struct link *link, const char *url, const struct spec *spec, struct error *error)
{
    AUTO_MESSAGE struct message request = { .type = LINK_CONNECT };
    AUTO_MESSAGE struct message answer = { 0 };
    struct host host;
    int r = host_parse(span_of(url), &host, error);

    if (r < 0)
        return r;
    span_copy(span_of(host.name), link->host, sizeof(link->host));
    if ((r = link_add_streams(link, &request, error)) < 0)
        return r;
    wire_put_blob(&request.body, span_of(url));
    wire_put_strv(&request.body, &spec->caller);
    wire_put_blob(&request.body, span_of(spec->workspace));
    wire_put_u8(&request.body, (uint8_t)spec->workspace_mode);
    return (r = helper_send(&link->helper, &request, error)) < 0 ? r : link_await_helper(link, &answer, error);
}

void link_close(struct link *link)
{
    /* Its owner may have a copy. */
    shutdown(link->fds[REMOTE_CONTROL], SHUT_RDWR);
    for (size_t i = 0; i < LINK_STREAM_COUNT; i++)
        fd_close(&link->fds[i]);
    helper_close(&link->helper);
    frame_io_free(&link->frame_io);
}

int link_lose(struct link *link, int code, struct error *error)
{
    AUTO_MESSAGE struct message last = { 0 };

    if (!link->loss.message[0]) {
        shutdown(link->fds[REMOTE_CONTROL], SHUT_RDWR);
        if (code == -EPIPE)
            link->ran_out_of_memory = helper_receive(&link->helper, &last, &link->loss) == -ENOMEM;
        else if (code == -EPROTO)
            error_format(&link->loss, 0, "%s sent nonsense, so the connection was closed; check hushbox there",
                         link->host);
        else
            error_format(&link->loss, code, "hear from hushbox on %s; run 'hushbox doctor' there", link->host);
    }
    return error_report(error, code == -EPIPE ? -ENOTCONN : code, "%s", link->loss.message);
}

int link_explain(struct link *link, int code, struct error *error)
{
    /* The helper closes this stream first. */
    struct pollfd frame_io = { link->fds[REMOTE_CONTROL], POLLRDHUP, 0 };

    if (code < 0 && poll(&frame_io, 1, 0) > 0)
        link_lose(link, -EPIPE, error);
    return code;
}

/* Returns the type of the next record that is no note, or 0 if it was one. */
static int hear_one(struct link *link, struct reader *body)
{
    int r = frame_io_get(&link->frame_io, body);
    struct strv *notes = r == LINK_NOTICE ? link->notices : link->warnings;
    struct error plain;

    if (r != LINK_NOTICE && r != LINK_WARNING)
        return r;
    error_format(&plain, 0, "on %s: %.*s", link->host, SPAN_ARG(body->rest));
    if (notes && notes->count < LINK_MAX_NOTES)
        strv_add(notes, span_of(plain.message));
    return 0;
}

int link_ask(struct link *link, uint8_t type, struct buf *body, struct reader *answer, struct error *error)
{
    bool is_long = type == LINK_START || type == LINK_SNAPSHOT || type == LINK_REMOVE;
    int r;

    link->frame_io.deadline_ms = clock_now_ms() + (is_long ? LINK_WORK_MAX_MS : LINK_END_MAX_MS);
    frame_io_add(&link->frame_io, type, body);
    for (r = link->loss.message[0] ? -EPIPE : frame_io_flush(&link->frame_io); r == 0;)
        r = hear_one(link, answer);
    if (r == LINK_REFUSED)
        return error_refuse(error, "on %s: %.*s", link->host, SPAN_ARG(answer->rest));
    return r == LINK_DONE ? 0 : link_lose(link, r < 0 ? r : -EPROTO, error);
}

int link_hear(struct link *link, struct error *error)
{
    struct reader body;
    int r = frame_io_has_record(&link->frame_io) ? 0 : frame_io_read_ahead(&link->frame_io);

    while (r == 0 && frame_io_has_record(&link->frame_io))
        r = hear_one(link, &body);
    return r == 0 ? 0 : link_lose(link, r < 0 ? r : -EPROTO, error);
}
