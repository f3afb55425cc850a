#include "proto/message.h"

#include "base/fd.h"

#include <poll.h>
#include <sys/socket.h>

union rights {
    struct cmsghdr align;
    char bytes[CMSG_SPACE(MESSAGE_MAX_FDS * sizeof(int))];
};

void message_free(struct message *message)
{
    buf_free(&message->body);
    message->moved_bytes = 0;
    while (message->fd_count)
        fd_close(&message->fds[--message->fd_count]);
}

void message_add_copy(struct message *message, int fd)
{
    int copy = message->fd_count < MESSAGE_MAX_FDS ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1;

    if (copy >= 0)
        message->fds[message->fd_count++] = copy;
    else
        message->copy_failure = -EMFILE;
    message->body.failed |= copy < 0;
}

int message_take_fd(struct message *message, size_t index)
{
    return index < message->fd_count ? fd_take(&message->fds[index]) : -1;
}

int message_only_fd(struct message *message)
{
    return message->fd_count == 1 ? message_take_fd(message, 0) : -1;
}

static void attach(struct msghdr *packet, union rights *rights, const int *fds, size_t count)
{
    if (count == 0)
        return;
    packet->msg_control = rights->bytes;
    packet->msg_controllen = (socklen_t)CMSG_SPACE(count * sizeof(int));
    rights->align.cmsg_level = SOL_SOCKET;
    rights->align.cmsg_type = SCM_RIGHTS;
    rights->align.cmsg_len = (socklen_t)CMSG_LEN(count * sizeof(int));
    memcpy(rights->bytes + CMSG_LEN(0), fds, count * sizeof(int));
}

int message_send_raw(int socket_fd, struct span bytes, int fd)
{
    struct iovec vector = { (void *)bytes.data, bytes.len };
    struct msghdr packet = { .msg_iov = &vector, .msg_iovlen = 1 };
    union rights rights = { 0 };

    attach(&packet, &rights, &fd, fd >= 0);
    return sendmsg(socket_fd, &packet, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno : 0;
}

static int send_from(int socket_fd, uint32_t type, struct span body, const int *fds, size_t fd_count, size_t *at,
                     int flags)
{
    struct message_header header = { type, (uint32_t)body.len };

    if (body.len > MESSAGE_MAX_BYTES || fd_count > MESSAGE_MAX_FDS)
        return -EMSGSIZE;
    while (*at < sizeof(header) + body.len) {
        size_t of_header = MIN(*at, sizeof(header));
        struct span rest = span_skip(body, *at - of_header);
        struct iovec vector[] = { { (char *)&header + of_header, sizeof(header) - of_header },
                                  { (void *)rest.data, rest.len } };
        struct msghdr packet = { .msg_iov = vector, .msg_iovlen = COUNT(vector) };
        union rights rights = { 0 };

        attach(&packet, &rights, fds, *at ? 0 : fd_count);
        ssize_t n = sendmsg(socket_fd, &packet, MSG_NOSIGNAL | flags);
        if (n < 0 && errno != EINTR)
            return -errno;
        *at += (size_t)MAX(n, 0);
    }
    return 0;
}

int message_send(int socket_fd, uint32_t type, struct span body, const int *fds, size_t fd_count)
{
    return send_from(socket_fd, type, body, fds, fd_count, &(size_t){ 0 }, 0);
}

int message_send_some(int socket_fd, struct message *message)
{
    return send_from(socket_fd, message->type, buf_span(&message->body), message->fds, message->fd_count,
                     &message->moved_bytes, MSG_DONTWAIT);
}

int message_offer(int socket_fd, uint32_t type, struct span body)
{
    /* A Unix socket polls as writable only while three quarters of its buffer are free. */
    return fd_poll(socket_fd, POLLOUT, 0) == 1 ? message_send(socket_fd, type, body, NULL, 0) : -EAGAIN;
}

/* Returns the count of bytes, or a negative errno. */
static ssize_t receive_part(int socket_fd, void *out, size_t len, struct message *message, int flags)
{
    union rights rights;
    struct iovec vector = { out, len };
    struct msghdr packet = { .msg_iov = &vector, .msg_iovlen = 1 };

    if (message->fd_count == 0) {
        packet.msg_control = rights.bytes;
        packet.msg_controllen = CMSG_LEN(sizeof(message->fds));
    }
    ssize_t n = recvmsg(socket_fd, &packet, MSG_CMSG_CLOEXEC | flags);
    if (n < 0 && errno == EINTR)
        return 0;
    if (n <= 0)
        return n == 0 || errno == ECONNRESET ? -EPIPE : -errno;

    struct cmsghdr *control = CMSG_FIRSTHDR(&packet);
    if (control && control->cmsg_level == SOL_SOCKET && control->cmsg_type == SCM_RIGHTS) {
        message->fd_count = (control->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(message->fds, rights.bytes + CMSG_LEN(0), message->fd_count * sizeof(int));
    }
    /* The rest is read all the same, or it would be taken for the next message. */
    if (packet.msg_flags & MSG_CTRUNC)
        message->copy_failure = -EMFILE;
    message->moved_bytes += (size_t)n;
    return n;
}

static int receive(int socket_fd, struct message *out, int flags)
{
    struct message_header *header = &out->header;
    ssize_t n;

    while (out->moved_bytes < sizeof(*header))
        if ((n = receive_part(socket_fd, (char *)header + out->moved_bytes, sizeof(*header) - out->moved_bytes, out,
                              flags)) < 0)
            return (int)n;
    if (header->len > MESSAGE_MAX_BYTES)
        return -EMSGSIZE;
    for (size_t left; (left = sizeof(*header) + header->len - out->moved_bytes);) {
        char *room = buf_reserve(&out->body, left);

        if (!room)
            return -ENOMEM;
        if ((n = receive_part(socket_fd, room, left, out, flags)) < 0)
            return (int)n;
        buf_commit(&out->body, (size_t)n);
    }
    out->type = header->type;
    out->moved_bytes = 0;
    return out->copy_failure;
}

int message_receive(int socket_fd, struct message *out)
{
    return receive(socket_fd, out, 0);
}

int message_receive_some(int socket_fd, struct message *out)
{
    return receive(socket_fd, out, MSG_DONTWAIT);
}

int message_receive_packet(int socket_fd, uint32_t type, char *buffer, size_t size, struct span *body, int *fd)
{
    struct message_header header = { 0 };
    struct iovec vector[] = { { &header, sizeof(header) }, { buffer, size } };
    union rights rights = { 0 };
    struct msghdr packet = { .msg_iov = vector,
                             .msg_iovlen = COUNT(vector),
                             .msg_control = fd ? rights.bytes : NULL,
                             .msg_controllen = fd ? CMSG_LEN(sizeof(*fd)) : 0 };
    ssize_t n = recvmsg(socket_fd, &packet, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

    if (n <= 0)
        return n == 0 || errno == ECONNRESET ? -EPIPE : -errno;
    if (fd && rights.align.cmsg_type == SCM_RIGHTS && rights.align.cmsg_len == CMSG_LEN(sizeof(*fd)))
        memcpy(fd, rights.bytes + CMSG_LEN(0), sizeof(*fd));
    if (header.type != type || (size_t)n != sizeof(header) + header.len)
        return -EPROTO;
    *body = span_make(buffer, header.len);
    return 0;
}
