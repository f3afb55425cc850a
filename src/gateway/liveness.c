#include "gateway/liveness.h"

#include "net/traffic.h"

#include <netinet/tcp.h>

#define PROBE_IDLE_SECONDS 5
#define PROBE_INTERVAL_SECONDS 3
#define PROBE_COUNT (LIMIT_SERVER_SILENCE_MS / 1000 / PROBE_INTERVAL_SECONDS)
#define SWEEP_MS 1000
/* One may merely be on its way. */
#define SILENT_AFTER_TRIES 2

static bool is_silent(int fd)
{
    struct tcp_info info = { 0 };

    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) });
    return info.tcpi_state == TCP_ESTABLISHED && MAX(info.tcpi_probes, info.tcpi_retransmits) >= SILENT_AFTER_TRIES &&
           info.tcpi_last_ack_recv >= PROBE_IDLE_SECONDS * 1000;
}

static void set_muted(struct connection *connection, bool is_muted)
{
    const struct capture *capture = &connection->gateway->capture;
    const struct tunnel_packet notice = { SOCKET_TCP, connection->tunnel_id, .is_muted = is_muted };

    /* What fails is tried again in the next sweep. */
    if (is_muted != connection->is_muted &&
        (capture_is_tunnelled(capture) ? tunnel_packet_send(capture->fds[0], &notice, -1)
                                       : traffic_mute(connection->guest_fd, is_muted)) == 0)
        connection->is_muted = is_muted;
}

static void sweep(evutil_socket_t fd, short what, void *context)
{
    struct gateway *gateway = context;
    struct connection *connection;

    (void)fd, (void)what;
    for (connection = LIST_FIRST(&gateway->connections); connection; connection = LIST_NEXT(connection, entry))
        set_muted(connection, connection->server_fd >= 0 && is_silent(connection->server_fd));
    if (gateway->connection_count)
        event_add_ms(gateway->liveness_timer, SWEEP_MS);
}

void liveness_watch(struct connection *connection)
{
    struct gateway *gateway = connection->gateway;

    setsockopt(connection->server_fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){ PROBE_IDLE_SECONDS }, sizeof(int));
    setsockopt(connection->server_fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){ PROBE_INTERVAL_SECONDS }, sizeof(int));
    setsockopt(connection->server_fd, IPPROTO_TCP, TCP_KEEPCNT, &(int){ PROBE_COUNT }, sizeof(int));
    if (!gateway->liveness_timer)
        gateway->liveness_timer = evtimer_new(gateway->base, sweep, gateway);
    if (gateway->liveness_timer && !evtimer_pending(gateway->liveness_timer, NULL))
        event_add_ms(gateway->liveness_timer, SWEEP_MS);
}
