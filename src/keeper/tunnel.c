#include "keeper/tunnel.h"

#include "keeper/sandbox.h"

#include <sys/socket.h>

/* Above the guest's limit, because the guest counts a connection as closed a little before the keeper does. */
#define MAX_CONNECTIONS (CHANNEL_MAX_TUNNELLED + 128)
#define ANSWERS_PER_TURN 1024

struct tunnel_connection {
    struct tunnel_packet packet;
    int fd; /* the gateway's end, until the gateway has it */
    poller_slot slot;
    bool is_drained;
};

int tunnel_start(struct sandbox *sandbox, struct error *error)
{
    struct capture *capture = &sandbox->guest.capture;
    AUTO_BUF struct buf ports = { 0 };
    int pair[2];

    if (!sandbox->guest.is_tunnelled)
        return 0;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) < 0)
        return error_set(error, -errno, "make a socket pair");
    sandbox->tunnel.fd = pair[0];
    capture->roles[0] = SOCKET_TUNNEL;
    capture->fds[capture->count++] = pair[1];
    capture_list_host_ports(&sandbox->spec->policy, &ports);
    if (buf_len(&ports))
        channel_send(&sandbox->channel, FRAME_LISTEN, 0, buf_span(&ports));
    return ports.failed ? error_memory(error) : 0;
}

static void refuse(struct channel *channel, uint32_t id)
{
    channel_drop_stream(channel, id);
    channel_drop_stream(channel, id + 1);
    channel_send(channel, FRAME_RESET, id + 1, SPAN(""));
    channel_send(channel, FRAME_END, id + 1, SPAN(""));
    channel_send(channel, FRAME_CANCEL, id, SPAN(""));
}

static bool is_open(const struct channel *channel, uint32_t id)
{
    return channel_has_stream(channel, id) || channel_has_stream(channel, id + 1);
}

static void forget_ended(struct sandbox *sandbox)
{
    struct tunnel *tunnel = &sandbox->tunnel;

    for (size_t i = tunnel->count; i--;)
        if (tunnel->connections[i].fd < 0 && !is_open(&sandbox->channel, tunnel->connections[i].packet.id))
            tunnel->connections[i] = tunnel->connections[--tunnel->count];
}

/* Passes new connections to the gateway. If its socket is full, the rest wait for a later turn. */
static void hand_over(struct sandbox *sandbox)
{
    struct tunnel *tunnel = &sandbox->tunnel;

    for (size_t i = 0; i < tunnel->count && tunnel->waiting_count; i++) {
        struct tunnel_connection *connection = &tunnel->connections[i];
        int r = connection->fd < 0 ? 1 : tunnel_packet_send(tunnel->fd, &connection->packet, connection->fd);

        if (r == -EAGAIN)
            return;
        if (r < 0)
            refuse(&sandbox->channel, connection->packet.id);
        tunnel->waiting_count -= r <= 0;
        fd_close(&connection->fd);
    }
}

static void open_connection(struct sandbox *sandbox, const struct tunnel_packet *packet)
{
    struct tunnel *tunnel = &sandbox->tunnel;
    struct tunnel_connection *connection;
    int pair[2];

    if (tunnel->count == MAX_CONNECTIONS)
        forget_ended(sandbox);
    if (tunnel->count == MAX_CONNECTIONS ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) < 0) {
        refuse(&sandbox->channel, packet->id);
    } else if (channel_add_socket(&sandbox->channel, packet->id + 1, packet->id, pair[0]) < 0 ||
               !(connection = APPEND(tunnel->connections, tunnel->count))) {
        fd_close(&pair[1]);
        refuse(&sandbox->channel, packet->id);
    } else {
        *connection = (struct tunnel_connection){ *packet, pair[1] };
        connection->packet.payload = SPAN("");
        tunnel->waiting_count++;
        hand_over(sandbox);
    }
}

static void pass_answer(struct sandbox *sandbox, const struct tunnel_packet *packet)
{
    AUTO_BUF struct buf body = { 0 };

    if (role_is_stream(packet->role) && packet->is_refusal && packet->id >= CHANNEL_FIRST_TUNNEL_ID) {
        channel_send(&sandbox->channel, FRAME_RESET, packet->id | 1, SPAN(""));
    } else if (role_is_stream(packet->role) ? !packet->is_refusal : !channel_is_backed_up(&sandbox->channel)) {
        tunnel_packet_put(&body, packet);
        if (!body.failed)
            channel_send(&sandbox->channel, FRAME_DATAGRAM, 0, buf_span(&body));
    }
}

int tunnel_take_frame(struct sandbox *sandbox, const struct frame *frame)
{
    struct tunnel_packet packet;

    if (!sandbox->guest.is_tunnelled || !tunnel_packet_parse(frame->body, &packet) ||
        role_is_stream(packet.role) != (frame->type == FRAME_OPEN))
        return -EPROTO;
    if (frame->type == FRAME_DATAGRAM) {
        int r = tunnel_packet_send(sandbox->tunnel.fd, &packet, -1);

        packet.is_refusal = true;
        packet.payload = SPAN("");
        if (r < 0 && r != -EAGAIN)
            pass_answer(sandbox, &packet);
        return 0;
    }
    if (packet.id < CHANNEL_FIRST_TUNNEL_ID || packet.id % 2 || is_open(&sandbox->channel, packet.id))
        return -EPROTO;
    open_connection(sandbox, &packet);
    return 0;
}

static void watch(struct sandbox *sandbox)
{
    const struct tunnel *tunnel = &sandbox->tunnel;

    poller_add(&sandbox->poller, tunnel->fd, tunnel->waiting_count ? POLLIN | POLLOUT : POLLIN);
    for (size_t i = 0; i < tunnel->count && life_is_ending(&sandbox->life); i++) {
        struct tunnel_connection *connection = &tunnel->connections[i];
        int fd = connection->is_drained ? -1 : channel_stream_fd(&sandbox->channel, connection->packet.id);

        connection->slot = poller_add(&sandbox->poller, fd, POLLIN);
    }
}

/* Drops servers' answers once no guest is left to read them, as a server that cannot write stops taking an upload. */
static void discard_answers(struct sandbox *sandbox)
{
    static char unused[CHANNEL_CHUNK_BYTES];

    FOR_EACH (struct tunnel_connection, connection, sandbox->tunnel.connections, sandbox->tunnel.count) {
        if (!poller_ready(&sandbox->poller, connection->slot))
            continue;

        ssize_t n = read(channel_stream_fd(&sandbox->channel, connection->packet.id), unused, sizeof(unused));
        connection->is_drained = n == 0 || (n < 0 && !errno_is_transient(errno));
    }
}

/* Reads from the gateway even if poll() reported nothing, because a reset must get ahead of the end of its stream. */
static void attend(struct sandbox *sandbox)
{
    static char buffer[TUNNEL_PACKET_BUFFER_BYTES];
    struct tunnel *tunnel = &sandbox->tunnel;
    struct tunnel_packet packet;
    int r = tunnel->fd < 0 ? -EAGAIN : 0;

    for (int i = 0;
         i < ANSWERS_PER_TURN && r == 0 && (r = tunnel_packet_receive(tunnel->fd, buffer, &packet, NULL)) == 0; i++)
        pass_answer(sandbox, &packet);
    if (r < 0 && !errno_is_transient(-r))
        fd_close(&tunnel->fd);
    hand_over(sandbox);
    if (life_is_ending(&sandbox->life))
        discard_answers(sandbox);
}

bool tunnel_is_sending(const struct sandbox *sandbox)
{
    const struct tunnel *tunnel = &sandbox->tunnel;

    for (size_t i = 0; i < tunnel->count; i++)
        if (tunnel->connections[i].fd >= 0 || channel_has_stream(&sandbox->channel, tunnel->connections[i].packet.id))
            return true;
    return false;
}

void tunnel_close(struct sandbox *sandbox)
{
    struct tunnel *tunnel = &sandbox->tunnel;

    for (size_t i = 0; i < tunnel->count; i++) {
        fd_close(&tunnel->connections[i].fd);
        channel_drop_stream(&sandbox->channel, tunnel->connections[i].packet.id);
        channel_drop_stream(&sandbox->channel, tunnel->connections[i].packet.id + 1);
    }
    fd_close(&tunnel->fd);
    free(tunnel->connections);
    *tunnel = (struct tunnel){ .fd = -1 };
}

const struct loop_part tunnel_part = {
    .until = LIFE_SETTLING, .watch = watch, .attend = attend, .close = tunnel_close
};
