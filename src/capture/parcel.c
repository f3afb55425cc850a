#include "capture/parcel.h"

#include "base/message.h"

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

void parcel_put(struct buf *out, const struct parcel *parcel)
{
    wire_put_u8(out, (uint8_t)parcel->role);
    wire_put_u32(out, parcel->id);
    wire_put_u8(out, (parcel->is_refusal ? FLAG_REFUSAL : 0) | (parcel->is_muted ? FLAG_MUTED : 0));
    put_endpoint(out, &parcel->source);
    put_endpoint(out, &parcel->dialled);
    buf_add(out, parcel->payload);
}

bool parcel_parse(struct span bytes, struct parcel *out)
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
                                      : role_is_datagram(out->role) && out->payload.len <= PARCEL_MAX_PAYLOAD_BYTES);
}

int parcel_send(int socket_fd, const struct parcel *parcel, int fd)
{
    AUTO_BUF struct buf bytes = { 0 };

    if (parcel->payload.len > PARCEL_MAX_PAYLOAD_BYTES)
        return -EMSGSIZE;
    parcel_put(&bytes, parcel);
    if (bytes.failed)
        return -ENOMEM;
    return message_send_raw(socket_fd, buf_span(&bytes), fd);
}

int parcel_receive(int socket_fd, char *buffer, struct parcel *out, int *fd)
{
    union one_right right = { 0 };
    struct iovec vector = { buffer, PARCEL_BUFFER_BYTES };
    struct msghdr packet = { .msg_iov = &vector,
                             .msg_iovlen = 1,
                             .msg_control = fd ? right.bytes : NULL,
                             .msg_controllen = fd ? CMSG_LEN(sizeof(*fd)) : 0 };
    ssize_t n = recvmsg(socket_fd, &packet, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

    if (n <= 0)
        return n == 0 || errno == ECONNRESET ? -EPIPE : -errno;
    if (fd && right.align.cmsg_type == SCM_RIGHTS && right.align.cmsg_len == CMSG_LEN(sizeof(*fd)))
        memcpy(fd, right.bytes + CMSG_LEN(0), sizeof(*fd));
    return parcel_parse(span_make(buffer, (size_t)n), out) ? 0 : -EPROTO;
}
