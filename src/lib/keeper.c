/* Starts a keeper. It is a program of its own, because the caller may have threads. */
#include "base/fd.h"
#include "channel/control.h"
#include "lib/internal.h"

#include <sys/socket.h>

int keeper_ask(struct keeper *keeper, const struct spec *spec, struct message *request, struct message *answer,
               struct error *error)
{
    AUTO_BUF struct buf body = { 0 };
    char path[PATH_MAX];
    int r;

    if ((r = process_find_helper("hushbox-keeper", path, error)) < 0 ||
        (r = process_start_helper(&keeper->process, path, &keeper->fd, error)) < 0)
        return r;
    wire_put_blob(&body, SPAN(HUSHBOX_VERSION));
    spec_put(&body, spec, FOR_KEEPER);
    buf_add(&body, buf_span(&request->body));
    r = body.failed || request->body.failed
            ? -ENOMEM
            : message_send(keeper->fd, request->type, buf_span(&body), request->fds, request->fd_count);
    buf_free(&body);
    message_free(request);

    if (r == 0)
        r = message_receive(keeper->fd, answer);
    if (r == -EPIPE)
        return error_refuse(error, "the keeper ended before the sandbox started; run 'hushbox doctor'");
    if (r < 0)
        return error_set(error, r, "reach the keeper");
    return answer->type == CONTROL_REFUSED ? error_refuse(error, "%s", buf_string(&answer->body)) : 0;
}

void keeper_close(struct keeper *keeper)
{
    /* A fork of the caller may hold a copy, which close() alone would leave open. */
    if (keeper->fd >= 0)
        shutdown(keeper->fd, SHUT_RDWR);
    fd_close(&keeper->fd);
    process_wait(&keeper->process);
}
