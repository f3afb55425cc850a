#include "proto/frame_io.h"

#include "base/clock.h"
#include "base/fd.h"

#include <limits.h>
#include <poll.h>
#include <sys/socket.h>

#define HEADER_BYTES 5
#define CHUNK_BYTES (64 * KIB)

void frame_io_free(struct frame_io *frame_io)
{
    buf_free(&frame_io->in);
    buf_free(&frame_io->out);
}

static int await(const struct frame_io *frame_io, int fd, short events)
{
    struct pollfd entries[] = { { fd, events, 0 }, { frame_io->cancel_fd, POLLRDHUP, 0 } };
    uint64_t deadline_ms =
        clock_earlier(frame_io->deadline_ms, frame_io->patience_ms ? clock_now_ms() + frame_io->patience_ms : 0);

    if (frame_io->waiter)
        return frame_io->waiter->wait(frame_io->waiter->context, fd, events, deadline_ms);
    for (;;) {
        uint64_t now_ms = clock_now_ms();

        if (deadline_ms && now_ms >= deadline_ms)
            return -ETIMEDOUT;

        int ready = poll(entries, COUNT(entries), deadline_ms ? (int)MIN(deadline_ms - now_ms, INT_MAX) : -1);
        if (ready > 0)
            return entries[1].revents ? -ECANCELED : 0;
        if (ready < 0 && errno != EINTR)
            return -errno;
    }
}

void frame_io_add(struct frame_io *frame_io, uint8_t type, struct buf *body)
{
    wire_put_u8(&frame_io->out, type);
    wire_put_blob(&frame_io->out, body ? buf_span(body) : SPAN(""));
    if (body) {
        frame_io->out.failed |= body->failed;
        buf_clear(body);
    }
}

int frame_io_flush(struct frame_io *frame_io)
{
    bool may_block = !frame_io->waiter && frame_io->cancel_fd < 0 && !frame_io->patience_ms && !frame_io->deadline_ms;
    int r = buf_status(&frame_io->out);

    while (r == 0 && buf_len(&frame_io->out) && (r = await(frame_io, frame_io->out_fd, POLLOUT)) == 0) {
        struct span bytes = buf_span(&frame_io->out);
        ssize_t n = send(frame_io->out_fd, bytes.data, bytes.len, MSG_DONTWAIT | MSG_NOSIGNAL);

        /* A pipe that polls as writable has room for PIPE_BUF. */
        if (n < 0 && errno == ENOTSOCK)
            n = write(frame_io->out_fd, bytes.data, may_block ? bytes.len : MIN(bytes.len, PIPE_BUF));
        if (n < 0 && !errno_is_transient(errno))
            return errno == ECONNRESET ? -EPIPE : -errno;
        buf_consume(&frame_io->out, (size_t)MAX(n, 0));
    }
    return r;
}

int frame_io_put(struct frame_io *frame_io, uint8_t type, struct buf *body)
{
    frame_io_add(frame_io, type, body);
    return buf_len(&frame_io->out) < CHUNK_BYTES ? buf_status(&frame_io->out) : frame_io_flush(frame_io);
}

/* The type, 0 if more is needed, or -EPROTO. */
static int parse(struct span bytes, struct span *body)
{
    struct reader reader = reader_of(bytes);
    uint8_t type = wire_get_u8(&reader);
    uint32_t len = wire_get_u32(&reader);

    if (len > FRAME_IO_MAX_BYTES || (!reader.failed && type == 0))
        return -EPROTO;
    *body = wire_get_bytes(&reader, len);
    return reader.failed ? 0 : type;
}

bool frame_io_has_record(const struct frame_io *frame_io)
{
    return parse(buf_span(&frame_io->in), &(struct span){ 0 }) != 0;
}

static int read_some(struct frame_io *frame_io)
{
    ssize_t n = fd_read_some(frame_io->in_fd, &frame_io->in, CHUNK_BYTES);

    if (n == 0 || (n < 0 && !errno_is_transient((int)-n)))
        return n == 0 || n == -ECONNRESET ? -EPIPE : (int)n;
    frame_io->received_bytes += (uint64_t)MAX(n, 0);
    return frame_io->max_bytes && frame_io->received_bytes > frame_io->max_bytes ? -EFBIG : 0;
}

int frame_io_read_ahead(struct frame_io *frame_io)
{
    return poll(&(struct pollfd){ frame_io->in_fd, POLLIN, 0 }, 1, 0) > 0 ? read_some(frame_io) : 0;
}

int frame_io_get(struct frame_io *frame_io, struct reader *body)
{
    int r;

    *body = reader_of(SPAN(""));
    while ((r = parse(buf_span(&frame_io->in), &body->rest)) == 0 &&
           (r = await(frame_io, frame_io->in_fd, POLLIN)) == 0 && (r = read_some(frame_io)) == 0)
        continue;
    if (r > 0)
        buf_consume(&frame_io->in, HEADER_BYTES + body->rest.len);
    return r;
}
