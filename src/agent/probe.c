/* Whether one of our pods reaches another, to show that a cluster enforces NetworkPolicy. */
#include "agent/pod.h"
#include "base/fd.h"

#include <sys/socket.h>

#define PORT 4004
#define PATIENCE_MS 1000

static int listen_on(const char *address)
{
    struct endpoint endpoint = { .port = PORT };
    union socket_address at;

    address_parse(span_of(address), &endpoint.address);

    socklen_t len = endpoint_to_socket(&endpoint, &at);
    AUTO_CLOSE int fd = socket(at.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, &at.any, len) < 0 || listen(fd, SOMAXCONN) < 0)
        return -errno;
    return fd_take(&fd);
}

int probe_listen(void)
{
    int fd = listen_on("::");

    return fd < 0 ? listen_on("0.0.0.0") : fd;
}

/* 1, 0, or a negative errno if it could not try. */
static int reaches(const char *address)
{
    struct endpoint endpoint = { .port = PORT };
    union socket_address at;
    int failure = 0;

    if (!address_parse(span_of(address), &endpoint.address))
        return -EINVAL;

    socklen_t len = endpoint_to_socket(&endpoint, &at);
    AUTO_CLOSE int fd = socket(at.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return -errno;
    if (connect(fd, &at.any, len) < 0 && errno != EINPROGRESS)
        return 0;
    return poll(&(struct pollfd){ fd, POLLOUT, 0 }, 1, PATIENCE_MS) == 1 &&
           getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){ sizeof(failure) }) == 0 && !failure;
}

int probe_dial(const char *address, struct error *error)
{
    /* The other pod dials this one, and must not take a listener that has gone for a policy. */
    int r = reaches("127.0.0.1") == 1 ? reaches(address) : -ECONNREFUSED;

    if (r >= 0)
        r = fd_write_all(STDOUT_FILENO, span_of(r ? POD_REACHED : POD_BLOCKED));
    return r < 0 ? error_set(error, r, "probe the network") : 0;
}
