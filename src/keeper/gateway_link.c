#include "keeper/gateway_link.h"

#include "backend/spare_ids.h"
#include "base/clock.h"
#include "base/fd.h"

#include <signal.h>

#define TRUST_MAX_MS 30000

static void drop_outgoing(struct gateway_link *link)
{
    message_free(&link->outbox[0]);
    memmove(&link->outbox[0], &link->outbox[1], --link->outbox_count * sizeof(*link->outbox));
}

int gateway_link_flush(struct gateway_link *link)
{
    while (link->outbox_count) {
        int r = message_send_some(link->fd, &link->outbox[0]);

        /* A gateway that has exited is no error here: its last message, still to be read, says why it ended. */
        if (r < 0 && r != -EPIPE && r != -ECONNRESET)
            return r == -EAGAIN ? 0 : r;
        drop_outgoing(link);
    }
    return 0;
}

int gateway_link_send(struct gateway_link *link, struct message *message)
{
    struct message *slot = message->body.failed ? NULL : APPEND(link->outbox, link->outbox_count);

    if (!slot)
        return message->copy_failure ? message->copy_failure : -ENOMEM;
    *slot = *message;
    *message = (struct message){ 0 };
    return gateway_link_flush(link);
}

int gateway_link_start(struct gateway_link *link, const struct spec *spec, int audit_fd, struct error *error)
{
    AUTO_MESSAGE struct message start = { .type = GATEWAY_START };
    char path[PATH_MAX];
    int r;

    link->started = true;
    if ((r = process_find_helper("hushbox-gateway", path, error)) < 0 ||
        (r = process_start_helper(&link->process, path, &link->fd, error)) < 0)
        return r;
    gateway_start_put(&start, spec, &(struct gateway_start){ spare_ids_get().gateway, audit_fd });
    r = gateway_link_send(link, &start);
    return r < 0 ? error_set(error, r, "reach the gateway") : 0;
}

int gateway_link_listen(struct gateway_link *link, struct capture *capture, struct error *error)
{
    AUTO_MESSAGE struct message sockets = { .type = GATEWAY_LISTEN };

    capture_put(&sockets, capture);

    int r = gateway_link_send(link, &sockets);
    return r < 0 ? error_set(error, r, "pass the gateway its sockets") : 0;
}

int gateway_link_receive(struct gateway_link *link, struct message *out)
{
    int r = message_receive_some(link->fd, &link->incoming);

    if (r == 0) {
        *out = link->incoming;
        link->incoming = (struct message){ 0 };
    }
    return r;
}

int gateway_link_await_trust(struct gateway_link *link, struct message *out, struct error *error)
{
    AUTO(poller_free) struct poller poller = { 0 };
    uint64_t deadline_ms = clock_now_ms() + TRUST_MAX_MS;
    int r = -EAGAIN;

    while (r == -EAGAIN && !clock_is_due(deadline_ms)) {
        poller_begin(&poller);
        poller_add(&poller, link->fd, link->outbox_count ? POLLIN | POLLOUT : POLLIN);
        if ((r = poller_wait(&poller, deadline_ms)) == 0 && (r = gateway_link_flush(link)) == 0)
            r = gateway_link_receive(link, out);
    }
    if (r == 0 && out->type == GATEWAY_FATAL)
        return error_refuse(error, "%s", buf_string(&out->body));
    if (r < 0 || out->type != GATEWAY_TRUST)
        return error_refuse(error, "the gateway did not start; run 'hushbox doctor', or install hushbox again");
    return 0;
}

void gateway_link_abort(struct gateway_link *link)
{
    if (link->process.pid > 0)
        kill(link->process.pid, SIGKILL);
    fd_close(&link->fd);
    while (link->outbox_count)
        drop_outgoing(link);
    free(TAKE(link->outbox));
    message_free(&link->incoming);
}

void gateway_link_end(struct gateway_link *link)
{
    gateway_link_abort(link);
    process_wait(&link->process);
}
