#include "gateway/listener.h"

#include "gateway/explicit_proxy.h"
#include "gateway/flow.h"
#include "gateway/report.h"

#include <poll.h>

/* From the kernel's netfilter headers, which clash with the C library's. It is the same for IPv4 and IPv6. */
#define SO_ORIGINAL_DESTINATION 80
#define ACCEPTS_PER_TURN 64
#define OUT_OF_DESCRIPTORS_PAUSE_MS 10

static struct connection *accept_one(struct gateway *gateway, int listener_fd, struct endpoint *local)
{
    union socket_address own;
    socklen_t len = sizeof(own);
    int fd = accept4(listener_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

    if (fd < 0 && (errno == EMFILE || errno == ENFILE)) {
        report_limit(gateway, "the gateway is out of descriptors; raise the hard limit that 'ulimit -Hn' shows");
        poll(NULL, 0, OUT_OF_DESCRIPTORS_PAUSE_MS);
    }
    struct connection *connection = fd < 0 ? NULL : connection_new(gateway, fd);
    if (connection && (getsockname(fd, &own.any, &len) < 0 || !endpoint_from_socket(&own.any, local))) {
        connection_close(connection, true);
        return NULL;
    }
    return connection;
}

static void on_captured(evutil_socket_t listener_fd, short what, void *context)
{
    struct gateway *gateway = context;
    struct connection *connection;
    struct endpoint dialled;

    (void)what;
    for (int i = 0; i < ACCEPTS_PER_TURN && (connection = accept_one(gateway, listener_fd, &dialled)); i++) {
        union socket_address original;
        socklen_t len = sizeof(original);
        int level = address_is_v4(&dialled.address) ? IPPROTO_IP : IPPROTO_IPV6;

        if (gateway->is_explicit_proxy) {
            explicit_proxy_start(connection);
            continue;
        }
        /* Failing that it stays our own loopback address, which is protected. */
        if (getsockopt(connection->guest_fd, level, SO_ORIGINAL_DESTINATION, &original, &len) == 0)
            endpoint_from_socket(&original.any, &dialled);
        destination_resolve(gateway, &dialled, false, &connection->destination);
        flow_start(connection);
    }
}

static void on_host_port(evutil_socket_t listener_fd, short what, void *gateway)
{
    struct connection *connection;
    struct endpoint local;

    (void)what;
    for (int i = 0; i < ACCEPTS_PER_TURN && (connection = accept_one(gateway, listener_fd, &local)); i++) {
        connection->destination = destination_of_host(local.port, false);
        flow_start(connection);
    }
}

int listener_start(struct gateway *gateway, const struct capture *capture)
{
    int r = gateway_watch_sockets(gateway, capture, SOCKET_TCP, on_captured, gateway);

    return r < 0 ? r : gateway_watch_sockets(gateway, capture, SOCKET_HOST_TCP, on_host_port, gateway);
}
