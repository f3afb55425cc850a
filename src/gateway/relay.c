#include "gateway/relay.h"

#include "base/fd.h"
#include "gateway/push_watch.h"
#include "gateway/report.h"

/*
 * A user's pipe memory is capped, and past the cap each of the user's new pipes is tiny. So a direction holds a pipe
 * only while bytes are in transit, and copies through a buffer when all the pipes are held.
 */
#define MAX_PIPES 8
#define PIPE_BYTES (512 * KIB)
#define COPY_BYTES (32 * KIB)
#define ROUNDS_PER_TURN 8

struct pipe {
    int read_fd, write_fd;
    bool is_open, is_held;
};

struct direction {
    struct tcp_relay *relay;
    int from, to;
    struct event *readable, *writable;
    struct pipe *pipe;
    struct buf copied;
    size_t held_bytes;
    bool ended;
};

struct tcp_relay {
    struct connection *connection;
    struct direction up, down;
    struct event *idle;
    bool was_cut;
    bool awaits_answer; /* the server's first bytes have yet to confirm that this is neither HTTP nor TLS */
    bool watches_guest; /* for --git-push, until `first_line` is over */
    struct first_line first_line;
};

static struct pipe *pipe_borrow(void)
{
    static struct pipe pipes[MAX_PIPES];
    int ends[2];

    FOR_EACH (struct pipe, pipe, pipes, MAX_PIPES) {
        if (pipe->is_held)
            continue;
        if (!pipe->is_open) {
            if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
                return NULL;
            fcntl(ends[0], F_SETPIPE_SZ, (int)PIPE_BYTES);
            *pipe = (struct pipe){ ends[0], ends[1], true, false };
        }
        pipe->is_held = true;
        return pipe;
    }
    return NULL;
}

static void release_bytes(struct direction *direction)
{
    struct pipe *pipe = TAKE(direction->pipe);

    if (pipe && direction->held_bytes) {
        fd_close(&pipe->read_fd);
        fd_close(&pipe->write_fd);
        pipe->is_open = false;
    }
    if (pipe)
        pipe->is_held = false;
    buf_free(&direction->copied);
    direction->held_bytes = 0;
}

static void direction_end(struct direction *direction)
{
    direction->ended = true;
    release_bytes(direction);
    event_drop(&direction->readable);
    event_drop(&direction->writable);
}

static void relay_close(struct tcp_relay *relay, bool reset)
{
    direction_end(&relay->up);
    direction_end(&relay->down);
    event_drop(&relay->idle);
    connection_close(relay->connection, reset);
    free(relay);
}

/* These two report why, if the connection must be cut. */

static bool refuses_answer(struct tcp_relay *relay)
{
    char bytes[PUSH_WATCH_ANSWER_BYTES];
    ssize_t n = relay->awaits_answer ? recv(relay->down.from, bytes, sizeof(bytes), MSG_PEEK) : 0;

    if (n <= 0)
        return false;
    relay->awaits_answer = false;
    if (!sniff_answer_is_web(span_make(bytes, (size_t)n)))
        return push_watch_refuses_server(relay->connection, span_make(bytes, (size_t)n));
    report_connection_failure(relay->connection, REASON_DISGUISED);
    return true;
}

/* For bytes that have just been taken in. */
static bool refuses_upload(struct tcp_relay *relay)
{
    bool is_http = sniff_first_line(&relay->first_line, buf_span(&relay->up.copied));

    relay->watches_guest = !relay->first_line.is_over && !push_watch_is_binary(&relay->first_line);
    return push_watch_refuses_guest(relay->connection, &relay->first_line, is_http);
}

static bool is_watched(const struct direction *direction)
{
    return direction == &direction->relay->up && direction->relay->watches_guest;
}

/* take_in() and give_out() return a count of bytes or a negative errno. */

static ssize_t take_in(struct direction *direction)
{
    ssize_t n;

    if (is_watched(direction) || !(direction->pipe = pipe_borrow()))
        n = fd_read_some(direction->from, &direction->copied, COPY_BYTES);
    else if ((n = splice(direction->from, NULL, direction->pipe->write_fd, NULL, PIPE_BYTES, SPLICE_F_NONBLOCK)) < 0)
        n = -errno;
    direction->held_bytes = (size_t)MAX(n, 0);
    if (n <= 0)
        release_bytes(direction);
    return n;
}

static ssize_t give_out(struct direction *direction)
{
    struct connection *connection = direction->relay->connection;
    ssize_t n = direction->pipe ? splice(direction->pipe->read_fd, NULL, direction->to, NULL, direction->held_bytes,
                                         SPLICE_F_NONBLOCK)
                                : write(direction->to, buf_string(&direction->copied), direction->held_bytes);

    if (n < 0)
        return -errno;
    if (direction == &direction->relay->up)
        connection->sent_bytes += (size_t)n;
    else
        connection->received_bytes += (size_t)n;
    buf_consume(&direction->copied, (size_t)n);
    direction->held_bytes -= (size_t)n;
    if (direction->held_bytes == 0)
        release_bytes(direction);
    return n;
}

static void on_unwanted(evutil_socket_t fd, short what, void *context)
{
    struct tcp_relay *relay = context;

    (void)fd, (void)what;
    if (!connection_discard_input(relay->connection))
        event_del(relay->down.readable);
}

/* The guest has gone with its upload unfinished. Discard the server's output, or the server may stop reading. */
static void ignore_server(struct tcp_relay *relay)
{
    struct direction *down = &relay->down;

    down->readable = event_new(relay->connection->gateway->base, down->from, EV_READ | EV_PERSIST, on_unwanted, relay);
    if (down->readable)
        event_add(down->readable, NULL);
}

static void on_ready(evutil_socket_t fd, short what, void *context)
{
    struct direction *direction = context;
    struct tcp_relay *relay = direction->relay;
    ssize_t taken = 1, given = 1;

    (void)fd, (void)what;
    if (direction == &relay->down && refuses_answer(relay)) {
        relay_close(relay, true);
        return;
    }
    for (int i = 0; i < ROUNDS_PER_TURN && given > 0; i++) {
        bool is_new = direction->held_bytes == 0;

        if (is_new && (taken = take_in(direction)) <= 0)
            break;
        if (is_new && is_watched(direction) && refuses_upload(relay)) {
            relay_close(relay, true);
            return;
        }
        given = give_out(direction);
    }
    bool read_failed = taken < 0 && !errno_is_transient((int)-taken);
    bool write_failed = given < 0 && !errno_is_transient((int)-given);

    /* A failed write ends only this direction, as the side that failed may have sent bytes that are still unread. */
    relay->was_cut |= read_failed || write_failed;
    if (taken == 0 && !relay->was_cut)
        shutdown(direction->to, SHUT_WR);
    if (taken == 0 || read_failed || write_failed) {
        direction_end(direction);
    } else {
        event_want(direction->readable, direction->held_bytes == 0);
        event_want(direction->writable, direction->held_bytes != 0);
    }
    if (write_failed && !relay->up.ended)
        ignore_server(relay);
    if (relay->up.ended)
        connection_mark_delivered(relay->connection);
    if (read_failed || (relay->up.ended && relay->down.ended))
        relay_close(relay, relay->was_cut);
    else if (relay->up.ended || relay->down.ended)
        event_add_ms(relay->idle, LIMIT_HALF_CLOSED_IDLE_MS);
}

static void on_idle(evutil_socket_t fd, short what, void *relay)
{
    (void)fd, (void)what;
    relay_close(relay, true);
}

static bool direction_start(struct tcp_relay *relay, struct direction *direction, int from, int to)
{
    struct event_base *base = relay->connection->gateway->base;

    *direction = (struct direction){ .relay = relay, .from = from, .to = to };
    direction->readable = event_new(base, from, EV_READ | EV_PERSIST, on_ready, direction);
    direction->writable = event_new(base, to, EV_WRITE | EV_PERSIST, on_ready, direction);
    return direction->readable && direction->writable && event_add(direction->readable, NULL) == 0;
}

void relay_start(struct connection *connection, const struct hello *hello)
{
    struct tcp_relay *relay = calloc(1, sizeof(*relay));

    (void)hello;
    if (!relay) {
        connection_abandon(connection);
        return;
    }
    relay->connection = connection;
    relay->watches_guest = connection->gateway->spec.policy.limits_pushes;
    relay->awaits_answer = relay->watches_guest || (connection->is_not_http && connection->decision.is_read &&
                                                    connection->gateway->spec.policy.has_had_secret);
    relay->idle = evtimer_new(connection->gateway->base, on_idle, relay);
    if (!relay->idle || !direction_start(relay, &relay->up, connection->guest_fd, connection->server_fd) ||
        !direction_start(relay, &relay->down, connection->server_fd, connection->guest_fd)) {
        report_no_memory(connection->gateway);
        relay_close(relay, true);
    }
}
