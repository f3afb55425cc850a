#include "proto/tunnel_packet.h"

#include "proto/message.h"

#include <sys/socket.h>

#define FLAG_REFUSAL 1
#define FLAG_MUTED 2

union one_right {
    struct cmsghdr align;
    char bytes[CMSG_SPACE(sizeof(int))];
};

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

void tunnel_packet_put(struct buf *out, const struct tunnel_packet *tunnel_packet)
{
    wire_put_u8(out, (uint8_t)tunnel_packet->role);
    wire_put_u32(out, tunnel_packet->id);
    wire_put_u8(out, (tunnel_packet->is_refusal ? FLAG_REFUSAL : 0) | (tunnel_packet->is_muted ? FLAG_MUTED : 0));
    put_endpoint(out, &tunnel_packet->source);
    put_endpoint(out, &tunnel_packet->dialled);
    buf_add(out, tunnel_packet->payload);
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
    return !reader.failed &&
           (role_is_stream(out->role) ? out->payload.len == 0
                                      : role_is_datagram(out->role) && out->payload.len <= TUNNEL_PACKET_MAX_PAYLOAD_BYTES);
}

int tunnel_packet_send(int socket_fd, const struct tunnel_packet *tunnel_packet, int fd)
{
    AUTO_BUF struct buf bytes = { 0 };

    if (tunnel_packet->payload.len > TUNNEL_PACKET_MAX_PAYLOAD_BYTES)
        return -EMSGSIZE;
    tunnel_packet_put(&bytes, tunnel_packet);
    if (bytes.failed)
        return -ENOMEM;
    return message_send_raw(socket_fd, buf_span(&bytes), fd);
}

int tunnel_packet_receive(int socket_fd, char *buffer, struct tunnel_packet *out, int *fd)
{
    union one_right right = { 0 };
    struct iovec vector = { buffer, TUNNEL_PACKET_BUFFER_BYTES };
    struct msghdr packet = { .msg_iov = &vector,
                             .msg_iovlen = 1,
                             .msg_control = fd ? right.bytes : NULL,
                             .msg_controllen = fd ? CMSG_LEN(sizeof(*fd)) : 0 };
    ssize_t n = recvmsg(socket_fd, &packet, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

    if (n <= 0)
        return n == 0 || errno == ECONNRESET ? -EPIPE : -errno;
    if (fd && right.align.cmsg_type == SCM_RIGHTS && right.align.cmsg_len == CMSG_LEN(sizeof(*fd)))
        memcpy(fd, right.bytes + CMSG_LEN(0), sizeof(*fd));
    return tunnel_packet_parse(span_make(buffer, (size_t)n), out) ? 0 : -EPROTO;
}
