#include "net/tunnel.h"

#include "base/fd.h"
#include "net/capture.h"

#include <netinet/tcp.h>

#define ARRIVALS_PER_TURN 64
#define OUT_OF_DESCRIPTORS_PAUSE_MS 10

static bool is_open(const struct channel *channel, uint32_t id)
{
    return channel_has_stream(channel, id) || channel_has_stream(channel, id + 1);
}

static bool can_take(const struct guest_tunnel *tunnel, size_t index)
{
    enum socket_role role = tunnel->capture.roles[index];

    return role_is_datagram(role) || (role_is_stream(role) && tunnel->open_count < CHANNEL_MAX_TUNNELLED);
}

void guest_tunnel_watch(struct guest_tunnel *tunnel, const struct channel *channel, struct poller *poller)
{
    /* Closed connections are forgotten only near the limit, since each check searches the channel's streams. */
    for (size_t i = tunnel->open_count > CHANNEL_MAX_TUNNELLED / 2 ? tunnel->open_count : 0; i--;)
        if (!is_open(channel, tunnel->open[i]))
            tunnel->open[i] = tunnel->open[--tunnel->open_count];
    for (size_t i = 0; i < tunnel->capture.count; i++)
        tunnel->slots[i] = can_take(tunnel, i) ? poller_add(poller, tunnel->capture.fds[i], POLLIN) : 0;
}

static void send_tunnel_packet(struct channel *channel, enum frame_type type, const struct tunnel_packet *packet)
{
    AUTO_BUF struct buf body = { 0 };

    tunnel_packet_put(&body, packet);
    channel_send_buf(channel, type, 0, &body);
}

/* pass_connection() and pass_datagram() return whether more may be waiting on the socket. */

static bool pass_connection(struct guest_tunnel *tunnel, struct channel *channel, size_t index)
{
    struct tunnel_packet packet;
    int fd = capture_accept(&tunnel->capture, index, &packet), on = 1;

    if (errno_is_scarcity(-fd))
        poll(NULL, 0, OUT_OF_DESCRIPTORS_PAUSE_MS);
    if (fd < 0)
        return false;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    do
        packet.id = tunnel->last_id = (tunnel->last_id + 2) | CHANNEL_FIRST_TUNNEL_ID;
    while (is_open(channel, packet.id));
    if (channel_add_socket(channel, packet.id, packet.id + 1, fd) < 0)
        return false;
    tunnel->open[tunnel->open_count++] = packet.id;
    send_tunnel_packet(channel, FRAME_OPEN, &packet);
    return true;
}

static bool pass_datagram(const struct guest_tunnel *tunnel, struct channel *channel, size_t index)
{
    static char datagram[TUNNEL_PACKET_BUFFER_BYTES];
    struct tunnel_packet packet;
    int r = capture_receive(&tunnel->capture, index, datagram, &packet);

    if (r == 0 && packet.payload.len <= TUNNEL_PACKET_MAX_PAYLOAD_BYTES && !channel_is_backed_up(channel))
        send_tunnel_packet(channel, FRAME_DATAGRAM, &packet);
    return r != -EAGAIN;
}

void guest_tunnel_attend(struct guest_tunnel *tunnel, struct channel *channel, const struct poller *poller)
{
    for (size_t i = 0; i < tunnel->capture.count; i++) {
        bool has_more = !poller || poller_ready(poller, tunnel->slots[i]);

        for (int n = 0; has_more && n < ARRIVALS_PER_TURN && can_take(tunnel, i); n++)
            has_more = role_is_stream(tunnel->capture.roles[i]) ? pass_connection(tunnel, channel, i)
                                                                : pass_datagram(tunnel, channel, i);
    }
}

int guest_tunnel_take_frame(struct guest_tunnel *tunnel, const struct channel *channel, const struct frame *frame)
{
    struct tunnel_packet packet;

    if (frame->type == FRAME_LISTEN)
        return capture_listen_for_host(&tunnel->capture, frame->body, NULL);
    if (!tunnel_packet_parse(frame->body, &packet))
        return -EPROTO;
    if (role_is_stream(packet.role))
        capture_mute(MAX(channel_stream_fd(channel, packet.id), channel_stream_fd(channel, packet.id + 1)),
                     packet.is_muted);
    else
        capture_answer(&tunnel->capture, &packet);
    return 0;
}
