#include "proto/tunnel_packet.h"

#include "proto/message.h"

/* The one type of message on a SOCKET_TUNNEL. */
#define MESSAGE_TUNNEL_PACKET 1

#define FLAG_REFUSAL 1
#define FLAG_MUTED 2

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
