#include "agent/port.h"

#include "base/fd.h"
#include "net/capture.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/tcp.h>

/* Within the guest, a connection has succeeded or failed by the time connect() returns, unless the listener's queue is
 * full. `from` may be NULL. Each dial function returns a descriptor, or a negative errno. */
static int dial(const struct address *from, const struct address *to, uint16_t port)
{
    union socket_address source, target;
    socklen_t len = endpoint_to_socket(&(struct endpoint){ *to, port }, &target), failure_len = sizeof(int);
    AUTO_CLOSE int fd = socket(target.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    int failure = 0, on = 1;

    if (fd < 0)
        return -errno;
    /* Without FREEBIND, IPv6 binds only to an interface's address. connect() picks the port, as it can share one. */
    if (from && !address_is_v4(from))
        setsockopt(fd, IPPROTO_IP, IP_FREEBIND, &on, sizeof(on));
    setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &on, sizeof(on));
    if ((from && bind(fd, &source.any, endpoint_to_socket(&(struct endpoint){ *from, 0 }, &source)) < 0) ||
        (connect(fd, &target.any, len) < 0 && errno != EINPROGRESS) ||
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &failure_len) < 0)
        return -errno;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    return failure ? -failure : fd_take(&fd);
}

static int dial_loopback(uint16_t port)
{
    struct address v4 = address_constant("127.0.0.1"), v6 = address_constant("::1");
    int fd = dial(NULL, &v4, port);

    return fd < 0 ? dial(NULL, &v6, port) : fd;
}

static bool is_link_local(const struct address *address)
{
    return address->bytes[0] == 0xfe && (address->bytes[1] & 0xc0) == 0x80;
}

/* -ECONNREFUSED if nothing listens beyond loopback. A pod without its own lock has only cluster addresses. */
static int dial_as_outsider(uint16_t port)
{
    static struct ifaddrs *all;
    const struct address own[] = { address_constant(CAPTURE_GUEST_V4), address_constant(CAPTURE_GUEST_V6) };
    const struct address outside[] = { address_constant(CAPTURE_OUTSIDER_V4), address_constant(CAPTURE_OUTSIDER_V6) };
    struct endpoint at;
    int fd = -ECONNREFUSED;

    if (!all && getifaddrs(&all) < 0)
        return -errno;
    for (const struct ifaddrs *entry = all; entry && fd == -ECONNREFUSED; entry = entry->ifa_next) {
        if (!entry->ifa_addr || !endpoint_from_socket(entry->ifa_addr, &at))
            continue;

        size_t family = !address_is_v4(&at.address);
        if (address_equal(&at.address, &own[family]))
            fd = dial(&outside[family], &at.address, port);
        else if (!(entry->ifa_flags & IFF_LOOPBACK) && !is_link_local(&at.address))
            fd = dial(NULL, &at.address, port);
    }
    return fd;
}

static int dial_server(uint16_t port, bool as_outsider)
{
    int fd = as_outsider ? dial_as_outsider(port) : -ECONNREFUSED;

    /*
     * After any other failure, the server may well listen beyond loopback, and must not take the client for a local
     * one.
     */
    if (fd != -ECONNREFUSED)
        return fd;

    AUTO_CLOSE int local_fd = dial_loopback(port);
    /*
     * A server that began to listen beyond loopback between the two attempts must not take the client for a local one
     * either.
     */
    if (local_fd >= 0 && as_outsider && (fd = dial_as_outsider(port)) != -ECONNREFUSED)
        return fd;
    return fd_take(&local_fd);
}

void port_connect(struct channel *channel, uint32_t id, uint16_t port, bool as_outsider)
{
    int fd = dial_server(port, as_outsider);

    if (fd < 0 || channel_add_socket(channel, id + 1, id, fd) < 0) {
        channel_send(channel, FRAME_CANCEL, id, SPAN(""));
        channel_send(channel, FRAME_END, id + 1, SPAN(""));
    }
}
