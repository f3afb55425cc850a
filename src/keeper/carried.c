/*
 * The keeper's end of a network that crosses the channel (channel/carrier.h). Each connection becomes a socket pair,
 * whose other end the gateway gets. Nothing is decided here: what a guest claims to have dialled, it could have.
 */
#include "keeper/sandbox.h"

#include <sys/socket.h>

/* The guest takes a connection to be over a little before we do. */
#define MAX_CONNECTIONS (CHANNEL_MAX_CARRIED + 128)
#define ANSWERS_PER_TURN 1024

int carried_start(struct sandbox *sandbox, struct error *error)
{
    struct capture *capture = &sandbox->guest.capture;
    AUTO_BUF struct buf ports = { 0 };
    int pair[2];

    if (!sandbox->guest.is_distant)
        return 0;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) < 0)
        return error_set(error, -errno, "make a socket pair");
    sandbox->carried.fd = pair[0];
    capture->roles[0] = SOCKET_CARRIED;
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
    struct carried *carried = &sandbox->carried;

    for (size_t i = carried->count; i--;)
        if (carried->connections[i].fd < 0 && !is_open(&sandbox->channel, carried->connections[i].parcel.id))
            carried->connections[i] = carried->connections[--carried->count];
}

/* Those for which the gateway has no room yet wait. */
static void hand_over(struct sandbox *sandbox)
{
    struct carried *carried = &sandbox->carried;

    for (size_t i = 0; i < carried->count && carried->waiting_count; i++) {
        struct carried_connection *connection = &carried->connections[i];
        int r = connection->fd < 0 ? 1 : parcel_send(carried->fd, &connection->parcel, connection->fd);

        if (r == -EAGAIN)
            return;
        if (r < 0)
            refuse(&sandbox->channel, connection->parcel.id);
        carried->waiting_count -= r <= 0;
        fd_close(&connection->fd);
    }
}

static void open_connection(struct sandbox *sandbox, const struct parcel *parcel)
{
    struct carried *carried = &sandbox->carried;
    struct carried_connection *connection;
    int pair[2];

    if (carried->count == MAX_CONNECTIONS)
        forget_ended(sandbox);
    if (carried->count == MAX_CONNECTIONS ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) < 0) {
        refuse(&sandbox->channel, parcel->id);
    } else if (channel_add_socket(&sandbox->channel, parcel->id + 1, parcel->id, pair[0]) < 0 ||
               !(connection = APPEND(carried->connections, carried->count))) {
        fd_close(&pair[1]);
        refuse(&sandbox->channel, parcel->id);
    } else {
        *connection = (struct carried_connection){ *parcel, pair[1] };
        connection->parcel.payload = SPAN("");
        carried->waiting_count++;
        hand_over(sandbox);
    }
}

static void pass_answer(struct sandbox *sandbox, const struct parcel *parcel)
{
    AUTO_BUF struct buf body = { 0 };

    if (role_is_stream(parcel->role) && parcel->is_refusal && parcel->id >= CHANNEL_FIRST_CARRIED_ID) {
        channel_send(&sandbox->channel, FRAME_RESET, parcel->id | 1, SPAN(""));
    } else if (role_is_stream(parcel->role) ? !parcel->is_refusal : !channel_is_backed_up(&sandbox->channel)) {
        parcel_put(&body, parcel);
        if (!body.failed)
            channel_send(&sandbox->channel, FRAME_DATAGRAM, 0, buf_span(&body));
    }
}

int carried_take_frame(struct sandbox *sandbox, const struct frame *frame)
{
    struct parcel parcel;

    if (!sandbox->guest.is_distant || !parcel_parse(frame->body, &parcel) ||
        role_is_stream(parcel.role) != (frame->type == FRAME_OPEN))
        return -EPROTO;
    if (frame->type == FRAME_DATAGRAM) {
        int r = parcel_send(sandbox->carried.fd, &parcel, -1);

        parcel.is_refusal = true;
        parcel.payload = SPAN("");
        if (r < 0 && r != -EAGAIN)
            pass_answer(sandbox, &parcel);
        return 0;
    }
    if (parcel.id < CHANNEL_FIRST_CARRIED_ID || parcel.id % 2 || is_open(&sandbox->channel, parcel.id))
        return -EPROTO;
    open_connection(sandbox, &parcel);
    return 0;
}

void carried_watch(struct sandbox *sandbox)
{
    const struct carried *carried = &sandbox->carried;

    poller_add(&sandbox->poller, carried->fd, carried->waiting_count ? POLLIN | POLLOUT : POLLIN);
    for (size_t i = 0; i < carried->count && sandbox->ending.has_begun; i++) {
        struct carried_connection *connection = &carried->connections[i];
        int fd = connection->is_drained ? -1 : channel_stream_fd(&sandbox->channel, connection->parcel.id);

        connection->slot = poller_add(&sandbox->poller, fd, POLLIN);
    }
}

/* Nobody is left to read them, and a server that cannot get rid of its answers stops taking an upload. */
static void discard_answers(struct sandbox *sandbox)
{
    static char unused[CHANNEL_CHUNK_BYTES];

    for (size_t i = 0; i < sandbox->carried.count; i++) {
        struct carried_connection *connection = &sandbox->carried.connections[i];

        if (!poller_ready(&sandbox->poller, connection->slot))
            continue;

        ssize_t n = read(channel_stream_fd(&sandbox->channel, connection->parcel.id), unused, sizeof(unused));
        connection->is_drained = n == 0 || (n < 0 && !errno_is_transient(errno));
    }
}

/* Whatever the poll said: word of a reset must get ahead of the end of its stream. */
void carried_attend(struct sandbox *sandbox)
{
    static char buffer[PARCEL_BUFFER_BYTES];
    struct carried *carried = &sandbox->carried;
    struct parcel parcel;
    int r = carried->fd < 0 ? -EAGAIN : 0;

    for (int i = 0; i < ANSWERS_PER_TURN && r == 0 && (r = parcel_receive(carried->fd, buffer, &parcel, NULL)) == 0;
         i++)
        pass_answer(sandbox, &parcel);
    if (r < 0 && !errno_is_transient(-r))
        fd_close(&carried->fd);
    hand_over(sandbox);
    if (sandbox->ending.has_begun)
        discard_answers(sandbox);
}

bool carried_is_sending(const struct sandbox *sandbox)
{
    const struct carried *carried = &sandbox->carried;

    for (size_t i = 0; i < carried->count; i++)
        if (carried->connections[i].fd >= 0 || channel_has_stream(&sandbox->channel, carried->connections[i].parcel.id))
            return true;
    return false;
}

void carried_close(struct sandbox *sandbox)
{
    struct carried *carried = &sandbox->carried;

    for (size_t i = 0; i < carried->count; i++) {
        fd_close(&carried->connections[i].fd);
        channel_drop_stream(&sandbox->channel, carried->connections[i].parcel.id);
        channel_drop_stream(&sandbox->channel, carried->connections[i].parcel.id + 1);
    }
    fd_close(&carried->fd);
    free(carried->connections);
    *carried = (struct carried){ .fd = -1 };
}
