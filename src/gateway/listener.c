#include "gateway/listener.h"

#include "base/fd.h"
#include "gateway/dns/server.h"
#include "gateway/flow.h"
#include "gateway/report.h"
#include "gateway/udp.h"
#include "net/traffic.h"

#include <netinet/tcp.h>
#include <poll.h>

#define ARRIVALS_PER_TURN 64
#define SCARCITY_PAUSE_MS 10

static struct listener {
    struct gateway *gateway;
    size_t index;
    struct event *readable;
} listeners[CAPTURE_MAX_SOCKETS];

static char datagram[TUNNEL_PACKET_BUFFER_BYTES];

static void take_connection(struct gateway *gateway, const struct tunnel_packet *tunnel_packet, int fd)
{
    if (tunnel_packet->role == SOCKET_DNS_TCP) {
        dns_server_take_connection(gateway, fd);
        return;
    }

    struct connection *connection = connection_new(gateway, fd, tunnel_packet->id);
    if (!connection)
        return;
    if (tunnel_packet->role == SOCKET_HOST_TCP) {
        connection->destination = destination_of_host(tunnel_packet->dialled.port, false);
        flow_start(connection);
    } else if (gateway->is_explicit_proxy) {
        flow_start_as_proxy(connection);
    } else {
        destination_resolve(gateway, &tunnel_packet->dialled, false, &connection->destination);
        flow_start(connection);
    }
}

static void take_datagram(struct gateway *gateway, const struct tunnel_packet *tunnel_packet)
{
    (tunnel_packet->role == SOCKET_DNS_UDP ? dns_server_take_datagram : udp_take)(gateway, tunnel_packet);
}

/* These three return whether there may be more. */

static bool accept_one(const struct listener *listener)
{
    struct tunnel_packet tunnel_packet;
    int fd = traffic_accept(&listener->gateway->capture, listener->index, &tunnel_packet);

    if (errno_is_scarcity(-fd)) {
        (fd == -ENOMEM ? report_no_memory : report_no_descriptors)(listener->gateway);
        poll(NULL, 0, SCARCITY_PAUSE_MS);
    }
    if (fd >= 0)
        take_connection(listener->gateway, &tunnel_packet, fd);
    return fd >= 0;
}

static bool receive_one(const struct listener *listener)
{
    struct tunnel_packet tunnel_packet;
    int r = traffic_receive(&listener->gateway->capture, listener->index, datagram, &tunnel_packet);

    if (r == 0)
        take_datagram(listener->gateway, &tunnel_packet);
    else if (r == -ENOENT)
        report_limit(listener->gateway, "blocked a datagram, as conntrack does not say where it was going; load the "
                                        "module nf_conntrack_netlink");
    return r != -EAGAIN;
}

static bool unpack_one(const struct listener *listener)
{
    AUTO_CLOSE int fd = -1;
    struct tunnel_packet tunnel_packet;
    int r = tunnel_packet_receive(listener->gateway->capture.fds[listener->index], datagram, &tunnel_packet, &fd);

    if (r == -EPIPE)
        event_del(listener->readable);
    else if (r == 0 && role_is_datagram(tunnel_packet.role))
        take_datagram(listener->gateway, &tunnel_packet);
    else if (r == 0 && fd >= 0)
        take_connection(listener->gateway, &tunnel_packet, fd_take(&fd));
    else if (r == 0)
        report_no_descriptors(listener->gateway);
    return r == 0;
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    const struct listener *listener = context;
    enum socket_role role = listener->gateway->capture.roles[listener->index];
    bool (*take_one)(const struct listener *) = role == SOCKET_TUNNEL  ? unpack_one
                                                : role_is_stream(role) ? accept_one
                                                                       : receive_one;

    (void)fd, (void)what;
    for (int i = 0; i < ARRIVALS_PER_TURN && take_one(listener); i++)
        continue;
}

/*
 * The hop to the guest is a loopback, which loses nothing. A host's default may be BBR, whose pacing would cost a timer
 * for each packet there. Connections inherit this, and every kernel has Reno.
 */
static void stop_pacing(int listener_fd)
{
    setsockopt(listener_fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
}

int listener_start(struct gateway *gateway)
{
    const struct capture *capture = &gateway->capture;

    for (size_t i = 0; i < capture->count; i++) {
        if (!capture_has_traffic(capture, i))
            continue;
        if (role_is_stream(capture->roles[i]))
            stop_pacing(capture->fds[i]);
        listeners[i] = (struct listener){
            gateway, i, event_new(gateway->base, capture->fds[i], EV_READ | EV_PERSIST, on_readable, &listeners[i])
        };
        if (!listeners[i].readable || event_add(listeners[i].readable, NULL) < 0)
            return -ENOMEM;
    }
    return 0;
}
