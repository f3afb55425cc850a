#include "proto/guest_sockets.h"

_Static_assert(CAPTURE_MAX_SOCKETS <= MESSAGE_MAX_FDS, "one message takes all the sockets");

static void put_body(struct buf *out, const struct capture *capture)
{
    wire_put_u32(out, (uint32_t)capture->redirect_errno);
    buf_add(out, span_make(capture->roles, capture->count));
}

void capture_put(struct message *out, struct capture *capture)
{
    put_body(&out->body, capture);
    memcpy(out->fds, capture->fds, capture->count * sizeof(*capture->fds));
    out->fd_count = capture->count;
    capture->count = 0;
}

int capture_send(int socket_fd, uint32_t type, const struct capture *capture)
{
    AUTO_BUF struct buf body = { 0 };

    put_body(&body, capture);
    return body.failed ? -ENOMEM : message_send(socket_fd, type, buf_span(&body), capture->fds, capture->count);
}

int capture_take(struct message *message, struct capture *out)
{
    struct reader reader = reader_of(buf_span(&message->body));

    out->redirect_errno = (int)wire_get_u32(&reader);
    if (reader.failed || reader.rest.len != message->fd_count || message->fd_count > CAPTURE_MAX_SOCKETS)
        return -EPROTO;
    for (out->count = 0; out->count < message->fd_count; out->count++) {
        if ((out->roles[out->count] = wire_get_u8(&reader)) > SOCKET_TUNNEL)
            return -EPROTO;
        out->fds[out->count] = message_take_fd(message, out->count);
    }
    return 0;
}

void host_port_put(struct buf *out, const struct host_port *port)
{
    wire_put_u8(out, port->is_udp ? SOCKET_HOST_UDP : SOCKET_HOST_TCP);
    wire_put_u16(out, port->number);
}

int host_port_get(struct span *ports, struct host_port *out)
{
    struct reader reader = reader_of(*ports);

    out->is_udp = wire_get_u8(&reader) == SOCKET_HOST_UDP;
    out->number = wire_get_u16(&reader);
    *ports = reader.rest;
    return reader.failed ? -EPROTO : 0;
}
