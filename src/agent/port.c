#include "agent/port.h"

#include "base/fd.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

/* On loopback the answer is there when connect() returns, unless the listener's queue is full. */
static int dial(const void *address, socklen_t len)
{
    AUTO_CLOSE int fd =
        socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    int failure = 0, on = 1;
    socklen_t failure_len = sizeof(failure);

    if (fd < 0 || (connect(fd, address, len) < 0 && errno != EINPROGRESS) ||
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &failure_len) < 0 || failure)
        return -1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    return fd_take(&fd);
}

void port_connect(struct channel *channel, uint32_t id, uint16_t port)
{
    struct sockaddr_in v4 = { .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = { htonl(INADDR_LOOPBACK) } };
    struct sockaddr_in6 v6 = { .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = IN6ADDR_LOOPBACK_INIT };
    int fd = dial(&v4, sizeof(v4));

    if ((fd < 0 && (fd = dial(&v6, sizeof(v6))) < 0) || channel_add_socket(channel, id + 1, id, fd) < 0) {
        channel_send(channel, FRAME_CANCEL, id, SPAN(""));
        channel_send(channel, FRAME_END, id + 1, SPAN(""));
    }
}
