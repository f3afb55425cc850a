#include "proto/channel.h"

#include "base/fd.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

/* A virtio-serial port gives no more than this at a time. */
#define PAGE_BYTES 4096
/* More than any pipe or terminal holds. A child that keeps writing cannot put off the end for ever. */
#define DRAIN_MAX_BYTES (2 * MIB)

struct stream {
    uint32_t id;
    int fd; /* -1 once the stream has ended */
    bool is_source;
    poller_slot slot;
    size_t in_flight;  /* sent, or received, and not yet credited */
    size_t drain_left; /* for a source that is draining: how many more bytes it may send */

    struct buf queue;     /* a sink's bytes that are not yet written */
    size_t expected_left; /* what a sink still takes without waiting for its reader */
    bool ended, resets, is_cut;
    char end_of_file, last_byte;
};

int channel_init(struct channel *channel, int fd, size_t max_body_bytes)
{
    *channel = (struct channel){ .fd = fd, .out_fd = fd, .max_body_bytes = max_body_bytes };
    return fd_set_nonblocking(fd);
}

static void stream_close(struct stream *stream)
{
    fd_close(&stream->fd);
    buf_free(&stream->queue);
}

void channel_free(struct channel *channel)
{
    for (size_t i = 0; i < channel->stream_count; i++)
        stream_close(&channel->streams[i]);
    free(channel->streams);
    buf_free(&channel->in);
    buf_free(&channel->out);
    fd_close(&channel->fd);
    *channel = (struct channel){ .fd = -1 };
}

void channel_send(struct channel *channel, enum frame_type type, uint32_t id, struct span body)
{
    frame_put(&channel->out, &(struct frame){ (uint8_t)type, id, body });
}

void channel_send_buf(struct channel *channel, enum frame_type type, uint32_t id, const struct buf *body)
{
    channel->out.failed |= body->failed;
    channel_send(channel, type, id, buf_span(body));
}

/* The index of the first stream with this id or a higher one. */
static size_t place_of(const struct channel *channel, uint32_t id)
{
    size_t low = 0, high = channel->stream_count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (channel->streams[middle].id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct stream *find(const struct channel *channel, uint32_t id)
{
    for (size_t i = place_of(channel, id); i < channel->stream_count && channel->streams[i].id == id; i++)
        if (channel->streams[i].fd >= 0)
            return &channel->streams[i];
    return NULL;
}

bool channel_has_stream(const struct channel *channel, uint32_t id)
{
    return find(channel, id);
}

int channel_stream_fd(const struct channel *channel, uint32_t id)
{
    const struct stream *stream = find(channel, id);

    return stream ? stream->fd : -1;
}

static int add(struct channel *channel, uint32_t id, int fd, bool is_source)
{
    size_t place = place_of(channel, id), later_count = channel->stream_count - place;
    int r = fd_set_nonblocking(fd);

    if (r < 0 || !APPEND(channel->streams, channel->stream_count)) {
        fd_close(&fd);
        return r < 0 ? r : -ENOMEM;
    }

    struct stream *stream = &channel->streams[place];
    memmove(stream + 1, stream, later_count * sizeof(*stream));
    *stream = (struct stream){ .id = id, .fd = fd, .is_source = is_source, .last_byte = '\n' };
    return 0;
}

int channel_add_source(struct channel *channel, uint32_t id, int fd)
{
    return add(channel, id, fd, true);
}

int channel_add_sink(struct channel *channel, uint32_t id, int fd)
{
    return add(channel, id, fd, false);
}

int channel_add_socket(struct channel *channel, uint32_t source_id, uint32_t sink_id, int fd)
{
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0), r = copy < 0 ? -errno : 0;

    if (r < 0)
        fd_close(&fd);
    else if ((r = channel_add_source(channel, source_id, fd)) < 0)
        fd_close(&copy);
    else if ((r = channel_add_sink(channel, sink_id, copy)) < 0)
        channel_drop_stream(channel, source_id);
    return r;
}

void channel_drop_stream(struct channel *channel, uint32_t id)
{
    struct stream *stream = find(channel, id);

    if (stream)
        stream_close(stream);
}

bool channel_has_sinks(const struct channel *channel)
{
    for (size_t i = 0; i < channel->stream_count; i++)
        if (channel->streams[i].fd >= 0 && !channel->streams[i].is_source)
            return true;
    return false;
}

bool channel_is_backed_up(const struct channel *channel)
{
    return buf_len(&channel->out) >= 2 * CHANNEL_WINDOW_BYTES;
}

static bool source_has_room(const struct channel *channel, const struct stream *stream)
{
    return stream->in_flight < CHANNEL_WINDOW_BYTES && buf_len(&channel->out) < CHANNEL_WINDOW_BYTES;
}

static void source_read(struct channel *channel, struct stream *stream)
{
    char chunk[CHANNEL_CHUNK_BYTES];

    while (source_has_room(channel, stream)) {
        ssize_t n = read(stream->fd, chunk, MIN(sizeof(chunk), CHANNEL_WINDOW_BYTES - stream->in_flight));

        if (n < 0 && (errno == EINTR || (errno == EAGAIN && !stream->drain_left)))
            return;
        if (n > 0) {
            channel_send(channel, FRAME_DATA, stream->id, span_make(chunk, (size_t)n));
            stream->in_flight += (size_t)n;
            if (!stream->drain_left)
                return;
            stream->drain_left -= MIN(stream->drain_left, (size_t)n);
        }
        if (n <= 0 || !stream->drain_left) {
            channel_send(channel, FRAME_END, stream->id, SPAN(""));
            stream_close(stream);
            return;
        }
    }
}

static void sink_cancel(struct channel *channel, struct stream *stream)
{
    channel_send(channel, FRAME_CANCEL, stream->id, SPAN(""));
    stream_close(stream);
}

static void sink_end(struct stream *stream)
{
    const struct sockaddr nowhere = { .sa_family = AF_UNSPEC };
    int nothing_unsent = 1;

    /* A reset destroys unsent bytes. With TCP_NOTSENT_LOWAT at 1, the socket is writable only once all are sent. */
    if (stream->resets &&
        setsockopt(stream->fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &nothing_unsent, sizeof(nothing_unsent)) == 0 &&
        fd_poll(stream->fd, POLLOUT, 0) == 0)
        return;
    if (!stream->resets || connect(stream->fd, &nowhere, sizeof(nowhere)) < 0)
        shutdown(stream->fd, SHUT_WR);
    stream_close(stream);
}

static void sink_write(struct channel *channel, struct stream *stream)
{
    ssize_t n = buf_len(&stream->queue) ? write(stream->fd, buf_string(&stream->queue), buf_len(&stream->queue)) : 0;

    if (n < 0 && !errno_is_transient(errno)) {
        sink_cancel(channel, stream);
        return;
    }
    buf_consume(&stream->queue, (size_t)MAX(n, 0));
    if (stream->ended) {
        if (buf_len(&stream->queue) == 0)
            sink_end(stream);
        return;
    }
    size_t passed_on =
        stream->in_flight - (stream->expected_left ? 0 : MIN(stream->in_flight, buf_len(&stream->queue)));
    if (passed_on >= CHANNEL_WINDOW_BYTES / 4) {
        channel_send(channel, FRAME_CREDIT, stream->id, NUMBER32_BODY(passed_on));
        stream->in_flight -= passed_on;
    }
}

void channel_drain_source(struct channel *channel, uint32_t id)
{
    struct stream *stream = find(channel, id);

    if (stream && stream->is_source)
        stream->drain_left = DRAIN_MAX_BYTES;
}

void channel_finish_sink(struct channel *channel, uint32_t id)
{
    struct stream *stream = find(channel, id);

    if (!stream || stream->is_source || stream->ended)
        return;
    stream->ended = true;
    /* On a terminal, the first end-of-file only ends an unfinished line. */
    if (stream->end_of_file && stream->last_byte != '\n')
        buf_add_char(&stream->queue, stream->end_of_file);
    if (stream->end_of_file)
        buf_add_char(&stream->queue, stream->end_of_file);
    sink_write(channel, stream);
}

void channel_cut_sink(struct channel *channel, uint32_t id)
{
    struct stream *stream = find(channel, id);

    if (!stream)
        return;
    stream->is_cut = true;
    channel_send(channel, FRAME_CANCEL, id, SPAN(""));
    channel_finish_sink(channel, id);
}

void channel_expect_end(struct channel *channel, uint32_t id)
{
    struct stream *stream = find(channel, id);

    if (!stream || stream->is_source)
        return;
    stream->expected_left = DRAIN_MAX_BYTES + CHANNEL_WINDOW_BYTES;
    sink_write(channel, stream);
}

bool channel_awaits_end(const struct channel *channel, uint32_t id)
{
    const struct stream *stream = find(channel, id);

    return stream && !stream->ended;
}

void channel_wind_down(struct channel *channel)
{
    channel->peer_gone = true;
    for (size_t i = 0; i < channel->stream_count; i++) {
        if (channel->streams[i].is_source)
            stream_close(&channel->streams[i]);
        else
            channel_finish_sink(channel, channel->streams[i].id);
    }
}

void channel_end_sink_with(struct channel *channel, uint32_t id, char end_of_file)
{
    struct stream *stream = find(channel, id);

    if (stream)
        stream->end_of_file = end_of_file;
}

static int write_out(struct channel *channel)
{
    if (channel->out.failed)
        return -ENOMEM;
    while (buf_len(&channel->out)) {
        ssize_t n = write(channel->out_fd, buf_string(&channel->out), buf_len(&channel->out));

        if (n < 0 && errno_is_transient(errno))
            return buf_len(&channel->out) > CHANNEL_BACKLOG_MAX_BYTES ? -EPROTO : 0;
        /* Drop the bytes on failure: the reading side reports a lost peer, after the peer's last frames. */
        buf_consume(&channel->out, n < 0 ? SIZE_MAX : (size_t)n);
    }
    return 0;
}

int channel_flush(struct channel *channel)
{
    for (bool again = true; again;) {
        int r = write_out(channel);

        if (r < 0)
            return r;
        again = false;
        FOR_EACH (struct stream, stream, channel->streams, channel->stream_count) {
            if (stream->fd >= 0 && stream->drain_left && source_has_room(channel, stream)) {
                source_read(channel, stream);
                again = true;
            }
        }
    }
    return 0;
}

void channel_watch(struct channel *channel, struct poller *poller)
{
    size_t kept = 0;

    channel->slot = channel->peer_gone ? 0 : poller_add(poller, channel->fd, POLLIN);
    if (!channel->peer_gone && buf_len(&channel->out))
        poller_add(poller, channel->out_fd, POLLOUT);
    FOR_EACH (struct stream, stream, channel->streams, channel->stream_count) {
        if (stream->fd < 0)
            continue;
        if (stream->is_source)
            stream->slot = source_has_room(channel, stream) ? poller_add(poller, stream->fd, POLLIN) : 0;
        else
            stream->slot = poller_add(poller, stream->fd, buf_len(&stream->queue) || stream->ended ? POLLOUT : 0);
        channel->streams[kept++] = *stream;
    }
    channel->stream_count = kept;
}

static void read_in(struct channel *channel)
{
    size_t most = buf_len(&channel->in) + 2 * CHANNEL_CHUNK_BYTES;
    ssize_t n;

    do
        n = fd_read_some(channel->fd, &channel->in, 2 * CHANNEL_CHUNK_BYTES);
    while (n == PAGE_BYTES && buf_len(&channel->in) < most);
    channel->peer_gone = n == 0 || (n < 0 && !errno_is_transient((int)-n));
}

void channel_transfer(struct channel *channel, const struct poller *poller)
{
    FOR_EACH (struct stream, stream, channel->streams, channel->stream_count) {
        if (stream->fd < 0 || !poller_ready(poller, stream->slot))
            continue;
        if (stream->is_source)
            source_read(channel, stream);
        else if (poller_hung_up(poller, stream->slot))
            sink_cancel(channel, stream);
        else
            sink_write(channel, stream);
    }
    if (poller_ready(poller, channel->slot))
        read_in(channel);
}

static int handle_stream_frame(struct channel *channel, const struct frame *frame)
{
    struct stream *stream = find(channel, frame->id);
    uint32_t credit;

    /* Frames for a stream that has ended on this side were already on their way. */
    if (!stream || stream->is_cut)
        return 0;
    if (stream->is_source != (frame->type == FRAME_CREDIT || frame->type == FRAME_CANCEL))
        return -EPROTO;
    if (frame->type == FRAME_CANCEL) {
        stream_close(stream);
    } else if (frame->type == FRAME_RESET) {
        stream->resets = true;
    } else if (frame->type == FRAME_END) {
        channel_finish_sink(channel, frame->id);
    } else if (frame->type == FRAME_CREDIT) {
        if (number32_get(frame->body, (uint32_t)stream->in_flight, &credit) < 0)
            return -EPROTO;
        stream->in_flight -= credit;
    } else {
        if (stream->ended || frame->body.len == 0 || frame->body.len > CHANNEL_WINDOW_BYTES - stream->in_flight)
            return -EPROTO;
        stream->in_flight += frame->body.len;
        channel->has_output |= frame->id < CHANNEL_FIRST_TUNNEL_ID;
        stream->expected_left -= MIN(stream->expected_left, frame->body.len);
        stream->last_byte = frame->body.data[frame->body.len - 1];
        buf_add(&stream->queue, frame->body);
        if (stream->queue.failed)
            return -ENOMEM;
        sink_write(channel, stream);
    }
    return 0;
}

int channel_next(struct channel *channel, struct frame *out)
{
    for (;;) {
        struct span rest = buf_span(&channel->in);
        int r = frame_parse(&rest, channel->max_body_bytes, out);

        if (r == 0 && channel->peer_gone)
            return channel->in.failed ? -ENOMEM : -EPIPE;
        if (r <= 0)
            return r;
        buf_consume(&channel->in, FRAME_HEADER_BYTES + out->body.len);
        if (out->type < FRAME_DATA || out->type > FRAME_RESET ||
            (channel->last_passed_id && out->id <= channel->last_passed_id))
            return 1;
        if ((r = handle_stream_frame(channel, out)) < 0)
            return r;
    }
}
