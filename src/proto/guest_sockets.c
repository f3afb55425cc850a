#include "proto/guest_sockets.h"

/* The one type of message on a SOCKET_TUNNEL. */
#define MESSAGE_TUNNEL_PACKET 1

#define FLAG_REFUSAL 1
#define FLAG_MUTED 2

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

static void put_endpoint(struct buf *out, const struct endpoint *endpoint)
{
    buf_add(out, span_make(endpoint->address.bytes, sizeof(endpoint->address.bytes)));
    wire_put_u16(out, endpoint->port);
}

static void get_endpoint(struct reader *reader, struct endpoint *out)
{
    for (size_t i = 0; i < sizeof(out->address.bytes); i++)
        out->address.bytes[i] = wire_get_u8(reader);
    out->port = wire_get_u16(reader);
}

void tunnel_packet_put(struct buf *out, const struct tunnel_packet *packet)
{
    wire_put_u8(out, (uint8_t)packet->role);
    wire_put_u32(out, packet->id);
    wire_put_u8(out, (packet->is_refusal ? FLAG_REFUSAL : 0) | (packet->is_muted ? FLAG_MUTED : 0));
    put_endpoint(out, &packet->source);
    put_endpoint(out, &packet->dialled);
    buf_add(out, packet->payload);
}

bool tunnel_packet_parse(struct span bytes, struct tunnel_packet *out)
{
    struct reader reader = reader_of(bytes);

    out->role = wire_get_u8(&reader);
    out->id = wire_get_u32(&reader);

    uint8_t flags = wire_get_u8(&reader);
    out->is_refusal = flags & FLAG_REFUSAL;
    out->is_muted = flags & FLAG_MUTED;
    get_endpoint(&reader, &out->source);
    get_endpoint(&reader, &out->dialled);
    out->payload = reader.rest;
    return !reader.failed && (role_is_stream(out->role)
                                  ? out->payload.len == 0
                                  : role_is_datagram(out->role) && out->payload.len <= TUNNEL_PACKET_MAX_PAYLOAD_BYTES);
}

int tunnel_packet_send(int socket_fd, const struct tunnel_packet *packet, int fd)
{
    AUTO_BUF struct buf bytes = { 0 };

    if (packet->payload.len > TUNNEL_PACKET_MAX_PAYLOAD_BYTES)
        return -EMSGSIZE;
    tunnel_packet_put(&bytes, packet);
    if (bytes.failed)
        return -ENOMEM;
    return message_send(socket_fd, MESSAGE_TUNNEL_PACKET, buf_span(&bytes), &fd, fd >= 0);
}

int tunnel_packet_receive(int socket_fd, char *buffer, struct tunnel_packet *out, int *fd)
{
    struct span body;
    int r = message_receive_packet(socket_fd, MESSAGE_TUNNEL_PACKET, buffer, TUNNEL_PACKET_BUFFER_BYTES, &body, fd);

    return r == 0 && !tunnel_packet_parse(body, out) ? -EPROTO : r;
}
