#include "channel/carrier.h"

#include "base/fd.h"
#include "capture/mute.h"

#include <netinet/tcp.h>

#define ARRIVALS_PER_TURN 64
#define OUT_OF_DESCRIPTORS_PAUSE_MS 10

static bool is_open(const struct channel *channel, uint32_t id)
{
    return channel_has_stream(channel, id) || channel_has_stream(channel, id + 1);
}

static bool can_take(const struct carrier *carrier, size_t index)
{
    enum socket_role role = carrier->capture.roles[index];

    return role_is_datagram(role) || (role_is_stream(role) && carrier->open_count < CHANNEL_MAX_CARRIED);
}

void carrier_watch(struct carrier *carrier, const struct channel *channel, struct poller *poller)
{
    /* Only near the limit, since it takes a search for each. */
    for (size_t i = carrier->open_count > CHANNEL_MAX_CARRIED / 2 ? carrier->open_count : 0; i--;)
        if (!is_open(channel, carrier->open[i]))
            carrier->open[i] = carrier->open[--carrier->open_count];
    for (size_t i = 0; i < carrier->capture.count; i++)
        carrier->slots[i] = can_take(carrier, i) ? poller_add(poller, carrier->capture.fds[i], POLLIN) : 0;
}

static void send_parcel(struct channel *channel, enum frame_type type, const struct parcel *parcel)
{
    AUTO_BUF struct buf body = { 0 };

    parcel_put(&body, parcel);
    channel_send_buf(channel, type, 0, &body);
}

/* These two return whether there may be more. */

static bool carry_connection(struct carrier *carrier, struct channel *channel, size_t index)
{
    struct parcel parcel;
    int fd = capture_accept(&carrier->capture, index, &parcel), on = 1;

    if (errno_is_scarcity(-fd))
        poll(NULL, 0, OUT_OF_DESCRIPTORS_PAUSE_MS);
    if (fd < 0)
        return false;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    do
        parcel.id = carrier->last_id = (carrier->last_id + 2) | CHANNEL_FIRST_CARRIED_ID;
    while (is_open(channel, parcel.id));
    if (channel_add_socket(channel, parcel.id, parcel.id + 1, fd) < 0)
        return false;
    carrier->open[carrier->open_count++] = parcel.id;
    send_parcel(channel, FRAME_OPEN, &parcel);
    return true;
}

static bool carry_datagram(const struct carrier *carrier, struct channel *channel, size_t index)
{
    static char datagram[PARCEL_BUFFER_BYTES];
    struct parcel parcel;
    int r = capture_receive(&carrier->capture, index, datagram, &parcel);

    if (r == 0 && parcel.payload.len <= PARCEL_MAX_PAYLOAD_BYTES && !channel_is_backed_up(channel))
        send_parcel(channel, FRAME_DATAGRAM, &parcel);
    return r != -EAGAIN;
}

void carrier_attend(struct carrier *carrier, struct channel *channel, const struct poller *poller)
{
    for (size_t i = 0; i < carrier->capture.count; i++) {
        bool has_more = !poller || poller_ready(poller, carrier->slots[i]);

        for (int n = 0; has_more && n < ARRIVALS_PER_TURN && can_take(carrier, i); n++)
            has_more = role_is_stream(carrier->capture.roles[i]) ? carry_connection(carrier, channel, i)
                                                                 : carry_datagram(carrier, channel, i);
    }
}

int carrier_take_frame(struct carrier *carrier, const struct channel *channel, const struct frame *frame)
{
    struct parcel parcel;

    if (frame->type == FRAME_LISTEN)
        return capture_listen_for_host(&carrier->capture, frame->body, NULL);
    if (!parcel_parse(frame->body, &parcel))
        return -EPROTO;
    if (role_is_stream(parcel.role))
        capture_mute(MAX(channel_stream_fd(channel, parcel.id), channel_stream_fd(channel, parcel.id + 1)),
                     parcel.is_muted);
    else
        capture_answer(&carrier->capture, &parcel);
    return 0;
}
