#include "proto/frame.h"

#include "base/clock.h"
#include "base/fd.h"

#include <limits.h>
#include <poll.h>
#include <sys/socket.h>

#define CHUNK_BYTES (64 * KIB)

void frame_put(struct buf *out, const struct frame *frame)
{
    wire_put_u8(out, frame->type);
    wire_put_u32(out, frame->id);
    wire_put_blob(out, frame->body);
}

/* Returns the body's length, or 0 if the header is not whole. */
static size_t get_header(struct reader *reader, struct frame *out)
{
    out->type = wire_get_u8(reader);
    out->id = wire_get_u32(reader);
    return wire_get_u32(reader);
}

int frame_parse(struct span *bytes, size_t max_body_bytes, struct frame *out)
{
    struct reader reader = reader_of(*bytes);
    size_t len = get_header(&reader, out);

    if (len > max_body_bytes)
        return -EPROTO;
    out->body = wire_get_bytes(&reader, len);
    if (reader.failed)
        return 0;
    *bytes = reader.rest;
    return 1;
}

int frame_read(int fd, size_t max_body_bytes, struct buf *storage, struct frame *out)
{
    for (;;) {
        struct reader reader = reader_of(buf_span(storage));
        int r = frame_parse(&reader.rest, max_body_bytes, out);

        if (r != 0)
            return MIN(r, 0);

        ssize_t n = fd_read_some(fd, storage, FRAME_HEADER_BYTES + get_header(&reader, out) - buf_len(storage));
        if (n <= 0 && n != -EINTR)
            return n == 0 ? -EPIPE : (int)n;
    }
}

void frame_io_free(struct frame_io *io)
{
    buf_free(&io->in);
    buf_free(&io->out);
}

static int await(const struct frame_io *io, int fd, short events)
{
    uint64_t deadline_ms = clock_earlier(io->deadline_ms, io->patience_ms ? clock_now_ms() + io->patience_ms : 0);

    return fd_await(fd, events, io->cancel_fd, deadline_ms);
}

void frame_io_add(struct frame_io *io, uint8_t type, struct buf *body)
{
    frame_put(&io->out, &(struct frame){ type, 0, body ? buf_span(body) : SPAN("") });
    if (body) {
        io->out.failed |= body->failed;
        buf_clear(body);
    }
}

int frame_io_flush(struct frame_io *io)
{
    bool may_block = io->cancel_fd < 0 && !io->patience_ms && !io->deadline_ms;
    int r = buf_status(&io->out);

    while (r == 0 && buf_len(&io->out) && (r = await(io, io->out_fd, POLLOUT)) == 0) {
        struct span bytes = buf_span(&io->out);
        ssize_t n = send(io->out_fd, bytes.data, bytes.len, MSG_DONTWAIT | MSG_NOSIGNAL);

        /* A pipe that polls as writable has room for PIPE_BUF. */
        if (n < 0 && errno == ENOTSOCK)
            n = write(io->out_fd, bytes.data, may_block ? bytes.len : MIN(bytes.len, PIPE_BUF));
        if (n < 0 && !errno_is_transient(errno))
            return errno == ECONNRESET ? -EPIPE : -errno;
        buf_consume(&io->out, (size_t)MAX(n, 0));
    }
    return r;
}

int frame_io_put(struct frame_io *io, uint8_t type, struct buf *body)
{
    frame_io_add(io, type, body);
    return buf_len(&io->out) < CHUNK_BYTES ? buf_status(&io->out) : frame_io_flush(io);
}

/* Returns the next frame's type, 0 if more is needed, or -EPROTO. */
static int parse(struct span bytes, struct span *body)
{
    struct frame frame;
    int r = frame_parse(&bytes, FRAME_IO_MAX_BYTES, &frame);

    if (r <= 0)
        return r;
    *body = frame.body;
    return frame.type == 0 || frame.id != 0 ? -EPROTO : frame.type;
}

bool frame_io_has_record(const struct frame_io *io)
{
    return parse(buf_span(&io->in), &(struct span){ 0 }) != 0;
}

static int read_some(struct frame_io *io)
{
    ssize_t n = fd_read_some(io->in_fd, &io->in, CHUNK_BYTES);

    if (n == 0 || (n < 0 && !errno_is_transient((int)-n)))
        return n == 0 || n == -ECONNRESET ? -EPIPE : (int)n;
    io->received_bytes += (uint64_t)MAX(n, 0);
    return io->max_bytes && io->received_bytes > io->max_bytes ? -EFBIG : 0;
}

int frame_io_read_ahead(struct frame_io *io)
{
    return fd_poll(io->in_fd, POLLIN, 0) > 0 ? read_some(io) : 0;
}

int frame_io_get(struct frame_io *io, struct reader *body)
{
    int r;

    *body = reader_of(SPAN(""));
    while ((r = parse(buf_span(&io->in), &body->rest)) == 0 && (r = await(io, io->in_fd, POLLIN)) == 0 &&
           (r = read_some(io)) == 0)
        continue;
    if (r > 0)
        buf_consume(&io->in, FRAME_HEADER_BYTES + body->rest.len);
    return r;
}
