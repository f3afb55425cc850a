#include "base/talk.h"

#include "base/clock.h"
#include "base/fd.h"

#include <limits.h>
#include <poll.h>
#include <sys/socket.h>

#define HEADER_BYTES 5
#define CHUNK_BYTES (64 * KIB)

void talk_free(struct talk *talk)
{
    buf_free(&talk->in);
    buf_free(&talk->out);
}

static int await(const struct talk *talk, int fd, short events)
{
    struct pollfd entries[] = { { fd, events, 0 }, { talk->cancel_fd, POLLRDHUP, 0 } };
    uint64_t deadline_ms = clock_earlier(talk->deadline_ms, talk->patience_ms ? clock_now_ms() + talk->patience_ms : 0);

    if (talk->waiter)
        return talk->waiter->wait(talk->waiter->context, fd, events, deadline_ms);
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

void talk_add(struct talk *talk, uint8_t type, struct buf *body)
{
    wire_put_u8(&talk->out, type);
    wire_put_blob(&talk->out, body ? buf_span(body) : SPAN(""));
    if (body) {
        talk->out.failed |= body->failed;
        buf_clear(body);
    }
}

int talk_flush(struct talk *talk)
{
    int r = buf_status(&talk->out);

    while (r == 0 && buf_len(&talk->out) && (r = await(talk, talk->out_fd, POLLOUT)) == 0) {
        struct span bytes = buf_span(&talk->out);
        ssize_t n = send(talk->out_fd, bytes.data, bytes.len, MSG_DONTWAIT | MSG_NOSIGNAL);

        /* A pipe that polls as writable has room for this much. */
        if (n < 0 && errno == ENOTSOCK)
            n = write(talk->out_fd, bytes.data, MIN(bytes.len, PIPE_BUF));
        if (n < 0 && !errno_is_transient(errno))
            return errno == ECONNRESET ? -EPIPE : -errno;
        buf_consume(&talk->out, (size_t)MAX(n, 0));
    }
    return r;
}

int talk_put(struct talk *talk, uint8_t type, struct buf *body)
{
    talk_add(talk, type, body);
    return buf_len(&talk->out) < CHUNK_BYTES ? buf_status(&talk->out) : talk_flush(talk);
}

/* The type, 0 if more is needed, or -EPROTO. */
static int parse(struct span bytes, struct span *body)
{
    struct reader reader = reader_of(bytes);
    uint8_t type = wire_get_u8(&reader);
    uint32_t len = wire_get_u32(&reader);

    if (len > TALK_RECORD_MAX_BYTES || (!reader.failed && type == 0))
        return -EPROTO;
    *body = wire_get_bytes(&reader, len);
    return reader.failed ? 0 : type;
}

bool talk_has_record(const struct talk *talk)
{
    return parse(buf_span(&talk->in), &(struct span){ 0 }) != 0;
}

static int read_some(struct talk *talk)
{
    ssize_t n = fd_read_some(talk->in_fd, &talk->in, CHUNK_BYTES);

    if (n == 0 || (n < 0 && !errno_is_transient((int)-n)))
        return n == 0 || n == -ECONNRESET ? -EPIPE : (int)n;
    talk->received_bytes += (uint64_t)MAX(n, 0);
    return talk->max_bytes && talk->received_bytes > talk->max_bytes ? -EFBIG : 0;
}

int talk_read_ahead(struct talk *talk)
{
    return poll(&(struct pollfd){ talk->in_fd, POLLIN, 0 }, 1, 0) > 0 ? read_some(talk) : 0;
}

int talk_get(struct talk *talk, struct reader *body)
{
    int r;

    *body = reader_of(SPAN(""));
    while ((r = parse(buf_span(&talk->in), &body->rest)) == 0 && (r = await(talk, talk->in_fd, POLLIN)) == 0 &&
           (r = read_some(talk)) == 0)
        continue;
    if (r > 0)
        buf_consume(&talk->in, HEADER_BYTES + body->rest.len);
    return r;
}
