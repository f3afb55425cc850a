#include "gateway/connection.h"

#include "base/fd.h"
#include "gateway/finish.h"
#include "gateway/report.h"
#include "net/capture.h"

#include <linux/tcp.h>
#include <poll.h>

#define KEEPALIVE_IDLE_SECONDS 60
#define CLOSING_CHECK_MS 50
#define DISCARD_MAX_BYTES MIB
/* TCP_ESTABLISHED and TCP_CLOSE, from a header that clashes with the kernel's. */
#define TCP_STATE_ESTABLISHED 1
#define TCP_STATE_CLOSED 7
#define KEEPER_MAX_WAIT_MS 1000

#define PROBE_IDLE_SECONDS 5
#define PROBE_INTERVAL_SECONDS 3
#define PROBE_COUNT (LIMIT_SERVER_SILENCE_MS / 1000 / PROBE_INTERVAL_SECONDS)
#define SWEEP_MS 1000
/* One unanswered probe proves nothing, as its answer may still be on the way. */
#define SILENT_AFTER_TRIES 2

static void close_socket(int *fd, bool reset)
{
    struct linger at_once = { .l_onoff = 1 };

    if (*fd >= 0 && reset)
        setsockopt(*fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
    fd_close(fd);
}

/* A tunnelled socket ends at the keeper and cannot pass a reset on. Without this packet the guest sees a clean end. */
static void reset_tunnelled(const struct gateway *gateway, uint32_t id)
{
    const struct tunnel_packet reset = { SOCKET_TCP, id, .is_refusal = true };
    int keeper_fd = gateway->capture.fds[0];

    if (capture_is_tunnelled(&gateway->capture) && tunnel_packet_send(keeper_fd, &reset, -1) == -EAGAIN &&
        fd_poll(keeper_fd, POLLOUT, KEEPER_MAX_WAIT_MS) > 0)
        tunnel_packet_send(keeper_fd, &reset, -1);
}

void connection_tune_socket(int fd)
{
    int on = 1, idle = KEEPALIVE_IDLE_SECONDS;

    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle, sizeof(idle));
}

struct connection *connection_new(struct gateway *gateway, int guest_fd, uint32_t tunnel_id)
{
    bool has_room = gateway->connection_count < gateway->max_connections;
    struct connection *connection = has_room ? calloc(1, sizeof(*connection)) : NULL;

    if (!connection) {
        if (has_room)
            report_no_memory(gateway);
        else
            report_limit(gateway, "refused a connection: %zu are open, which is the limit; close some",
                         gateway->max_connections);
        reset_tunnelled(gateway, tunnel_id);
        close_socket(&guest_fd, true);
        return NULL;
    }
    connection->gateway = gateway;
    connection->guest_fd = guest_fd;
    connection->tunnel_id = tunnel_id;
    connection->server_fd = -1;
    connection_tune_socket(guest_fd);
    LIST_INSERT_HEAD(&gateway->connections, connection, entry);
    gateway->connection_count++;
    gateway->undelivered_count++;
    return connection;
}

void connection_mark_delivered(struct connection *connection)
{
    struct gateway *gateway = connection->gateway;

    if (connection->is_delivered)
        return;
    connection->is_delivered = true;
    if (--gateway->undelivered_count == 0 && gateway->finishing)
        event_base_loopbreak(gateway->base);
}

static struct tcp_info info_of(int fd)
{
    struct tcp_info info = { 0 };
    socklen_t len = sizeof(info);

    if (fd >= 0)
        getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &len);
    return info;
}

/* The unsent bytes that a reset would destroy. A plain close becomes a reset too, if the peer writes again. */
static uint32_t bytes_at_risk(int fd)
{
    uint32_t unsent_bytes = info_of(fd).tcpi_notsent_bytes;

    return unsent_bytes && fd_poll(fd, 0, 0) == 0 ? unsent_bytes : 0;
}

/* More than one byte, since the kernel counts a queued FIN as a byte. */
static bool is_backed_up(const struct tcp_info *info)
{
    return info->tcpi_notsent_bytes > 1;
}

/* Acknowledgements are awaited only from a server that has been behind, so other closes take no round trip. */
uint32_t connection_count_unsent(struct connection *connection)
{
    struct tcp_info info = info_of(connection->server_fd);

    if (info.tcpi_state == TCP_STATE_CLOSED) {
        if (connection->gateway->finishing && connection->was_backed_up && is_backed_up(&info) && !connection->is_cut)
            finish_note_refusal(connection);
        connection->was_backed_up = false;
        return 0;
    }
    connection->was_backed_up |= is_backed_up(&info);
    return (is_backed_up(&info) ? info.tcpi_notsent_bytes : 0) + (connection->was_backed_up ? info.tcpi_unacked : 0);
}

bool connection_discard_input(const struct connection *connection)
{
    static char unused[DISCARD_MAX_BYTES]; /* with MSG_TRUNC, TCP copies nothing */
    ssize_t n = recv(connection->server_fd, unused, sizeof(unused), MSG_TRUNC | MSG_DONTWAIT);

    return n > 0 || (n < 0 && errno_is_transient(errno));
}

/* No event says that a socket's queue has emptied once its output is shut down, so this polls. */
static void close_when_sent(evutil_socket_t fd, short what, void *context)
{
    struct connection *connection = context;
    uint32_t to_server = connection_count_unsent(connection), to_guest = bytes_at_risk(connection->guest_fd);
    uint32_t unsent_bytes = to_server + to_guest;

    (void)fd, (void)what;
    if (to_server)
        connection_discard_input(connection);
    else
        close_socket(&connection->server_fd, connection->closing.resets);
    if (!to_guest)
        close_socket(&connection->guest_fd, connection->closing.resets);
    if (unsent_bytes != connection->closing.unsent_bytes)
        connection->closing.idle_ms = 0;
    connection->closing.unsent_bytes = unsent_bytes;
    if (unsent_bytes && !connection->closing.timer)
        connection->closing.timer = evtimer_new(connection->gateway->base, close_when_sent, connection);
    if (unsent_bytes && connection->closing.timer && connection->closing.idle_ms < LIMIT_UNREAD_IDLE_MS) {
        connection->closing.idle_ms += CLOSING_CHECK_MS;
        event_add_ms(connection->closing.timer, CLOSING_CHECK_MS);
        return;
    }
    event_drop(&connection->closing.timer);
    close_socket(&connection->server_fd, connection->closing.resets);
    close_socket(&connection->guest_fd, connection->closing.resets);
    LIST_REMOVE(connection, entry);
    connection->gateway->connection_count--;
    free(connection);
}

void connection_close(struct connection *connection, bool reset)
{
    report_close(connection);
    connection->was_dialled = false; /* or report_finish() would record the close again */
    connection->held_bytes = 0;
    connection_mark_delivered(connection);
    connection->closing.resets = reset;
    if (reset)
        reset_tunnelled(connection->gateway, connection->tunnel_id);
    close_when_sent(-1, 0, connection);
}

void connection_abandon(struct connection *connection)
{
    report_no_memory(connection->gateway);
    connection_close(connection, true);
}

static void reset_in_place(int fd)
{
    const struct sockaddr nowhere = { .sa_family = AF_UNSPEC };

    if (fd >= 0 && connect(fd, &nowhere, sizeof(nowhere)) < 0)
        shutdown(fd, SHUT_RDWR);
}

void connection_cut_server(struct connection *connection)
{
    reset_in_place(connection->server_fd);
}

void connection_cut(struct connection *connection)
{
    connection->is_cut = true;
    reset_tunnelled(connection->gateway, connection->tunnel_id);
    reset_in_place(connection->guest_fd);
    reset_in_place(connection->server_fd);
}

static bool is_silent(int fd)
{
    struct tcp_info info = info_of(fd);

    return info.tcpi_state == TCP_STATE_ESTABLISHED &&
           MAX(info.tcpi_probes, info.tcpi_retransmits) >= SILENT_AFTER_TRIES &&
           info.tcpi_last_ack_recv >= PROBE_IDLE_SECONDS * 1000;
}

static void set_muted(struct connection *connection, bool is_muted)
{
    const struct capture *capture = &connection->gateway->capture;
    const struct tunnel_packet notice = { SOCKET_TCP, connection->tunnel_id, .is_muted = is_muted };

    /* If muting or unmuting fails, the next sweep tries again. */
    if (is_muted != connection->is_muted &&
        (capture_is_tunnelled(capture) ? tunnel_packet_send(capture->fds[0], &notice, -1)
                                       : capture_mute(connection->guest_fd, is_muted)) == 0)
        connection->is_muted = is_muted;
}

static void sweep(evutil_socket_t fd, short what, void *context)
{
    struct gateway *gateway = context;

    (void)fd, (void)what;
    for (struct connection *each = LIST_FIRST(&gateway->connections); each; each = LIST_NEXT(each, entry))
        set_muted(each, is_silent(each->server_fd));
    if (gateway->connection_count)
        event_add_ms(gateway->liveness_timer, SWEEP_MS);
}

void connection_watch_server(struct connection *connection)
{
    struct gateway *gateway = connection->gateway;

    connection->was_dialled = true;
    setsockopt(connection->server_fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){ PROBE_IDLE_SECONDS }, sizeof(int));
    setsockopt(connection->server_fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){ PROBE_INTERVAL_SECONDS }, sizeof(int));
    setsockopt(connection->server_fd, IPPROTO_TCP, TCP_KEEPCNT, &(int){ PROBE_COUNT }, sizeof(int));
    if (!gateway->liveness_timer)
        gateway->liveness_timer = evtimer_new(gateway->base, sweep, gateway);
    if (gateway->liveness_timer && !evtimer_pending(gateway->liveness_timer, NULL))
        event_add_ms(gateway->liveness_timer, SWEEP_MS);
}
