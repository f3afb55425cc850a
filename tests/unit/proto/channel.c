#include "proto/channel.h"
#include "unit.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    SINK = 1,
    SOURCE,
    NO_STREAM,
};

/* A channel with a sink that nobody reads and an endless source, and the channel at its other end. */
struct pair {
    struct channel near, far;
    int sink_fd;
};

static void pair_open(struct pair *pair)
{
    int sockets[2], ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets), 0);
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    assert_int_equal(channel_init(&pair->near, sockets[0], CHANNEL_CHUNK_BYTES), 0);
    assert_int_equal(channel_init(&pair->far, sockets[1], CHANNEL_CHUNK_BYTES), 0);
    assert_int_equal(channel_add_sink(&pair->near, SINK, ends[1]), 0);
    assert_int_equal(channel_add_source(&pair->near, SOURCE, open("/dev/zero", O_RDONLY | O_CLOEXEC)), 0);
    pair->sink_fd = ends[0];
}

static void pair_close(struct pair *pair)
{
    channel_free(&pair->near);
    channel_free(&pair->far);
    close(pair->sink_fd);
}

/* Hands one frame to the near end, as if it had been read. */
static int receive(struct pair *pair, enum frame_type type, uint32_t id, struct span body)
{
    struct frame frame;

    channel_send(&pair->far, type, id, body);
    buf_add(&pair->near.in, buf_span(&pair->far.out));
    buf_clear(&pair->far.out);
    return channel_next(&pair->near, &frame);
}

/* One turn of the loop, which does not wait. */
static int turn(struct channel *channel, struct frame *frame)
{
    AUTO(poller_free) struct poller poller = { 0 };

    assert_int_equal(channel_flush(channel), 0);
    poller_begin(&poller);
    channel_watch(channel, &poller);
    assert_true(poller_wait(&poller, 1) >= 0);
    channel_transfer(channel, &poller);
    return channel_next(channel, frame);
}

static void a_frame_is_taken_only_when_whole(void **state)
{
    struct span bytes = SPAN("\x20\0\0\1\2\0\0\0\2hi!"), rest;
    struct frame frame;

    for (size_t len = 0; len < 11; len++) {
        rest = span_head(bytes, len);
        check(frame_parse(&rest, 2, &frame) == 0 && rest.len == len, "%zu bytes", len);
    }
    rest = span_head(bytes, 9);
    assert_int_equal(frame_parse(&rest, 1, &frame), -EPROTO);
    assert_int_equal(frame_parse(&bytes, 2, &frame), 1);
    assert_true(frame.type == FRAME_HELLO && frame.id == 0x102 && span_is(frame.body, "hi") && span_is(bytes, "!"));
}

static void a_peer_that_breaks_the_rules_is_found_out(void **state)
{
    static const struct {
        enum frame_type type;
        uint32_t id;
        struct span body;
        int result;
    } rows[] = {
        { FRAME_DATA, SINK, BYTES("x"), 0 },
        { FRAME_CANCEL, SOURCE, BYTES(""), 0 },
        { FRAME_DATA, NO_STREAM, BYTES("x"), 0 },
        { FRAME_EXITED, SINK, BYTES(""), 1 },
        { FRAME_DATA, SINK, BYTES(""), -EPROTO },
        { FRAME_DATA, SOURCE, BYTES("x"), -EPROTO },
        { FRAME_END, SOURCE, BYTES(""), -EPROTO },
        { FRAME_CANCEL, SINK, BYTES(""), -EPROTO },
        { FRAME_CREDIT, SINK, BYTES("\0\0\0\0"), -EPROTO },
        { FRAME_CREDIT, SOURCE, BYTES("\0\0\0\1"), -EPROTO },
        { FRAME_CREDIT, SOURCE, BYTES("\0"), -EPROTO },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO(pair_close) struct pair pair;

        pair_open(&pair);
        check(receive(&pair, rows[i].type, rows[i].id, rows[i].body) == rows[i].result, "row %zu", i);
    }
}

static void a_sink_takes_one_window_and_nothing_after_its_end(void **state)
{
    static const char chunk[CHANNEL_CHUNK_BYTES];

    for (int ends = 0; ends <= 1; ends++) {
        AUTO(pair_close) struct pair pair;

        pair_open(&pair);
        assert_true(fcntl(pair.sink_fd, F_SETPIPE_SZ, 4096) > 0);
        for (size_t i = 0; i < (ends ? 2 : CHANNEL_WINDOW_BYTES / sizeof(chunk)); i++)
            assert_int_equal(receive(&pair, FRAME_DATA, SINK, span_make(chunk, sizeof(chunk))), 0);
        assert_true(!ends || receive(&pair, FRAME_END, SINK, SPAN("")) == 0);
        assert_int_equal(receive(&pair, FRAME_DATA, SINK, SPAN("x")), -EPROTO);
    }
}

static void a_stalled_stream_holds_up_nothing_else_and_resumes(void **state)
{
    AUTO(pair_close) struct pair pair;
    struct frame frame;
    char bytes[CHANNEL_CHUNK_BYTES];
    size_t total = 0;
    int ends[2];

    pair_open(&pair);
    assert_int_equal(pipe2(ends, O_CLOEXEC | O_NONBLOCK), 0);
    assert_int_equal(channel_add_sink(&pair.far, SOURCE, ends[1]), 0);
    for (int i = 0; i < 100; i++)
        assert_false(turn(&pair.near, &frame) || turn(&pair.far, &frame));
    channel_send(&pair.near, FRAME_STOPPED, 0, SPAN(""));
    assert_int_equal(turn(&pair.near, &frame), 0);
    assert_int_equal(turn(&pair.far, &frame), 1);

    for (int i = 0; i < 10000 && total < 4 * CHANNEL_WINDOW_BYTES; i++) {
        ssize_t n = read(ends[0], bytes, sizeof(bytes));

        total += (size_t)MAX(n, 0);
        assert_false(turn(&pair.near, &frame) || turn(&pair.far, &frame));
    }
    assert_true(total >= 4 * CHANNEL_WINDOW_BYTES);
    close(ends[0]);
}

static void a_socket_that_cannot_be_added_gives_the_cause(void **state)
{
    AUTO(pair_close) struct pair pair;
    struct rlimit limit;

    pair_open(&pair);
    int fd = dup(pair.sink_fd);
    assert_false(getrlimit(RLIMIT_NOFILE, &limit) || setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 1, limit.rlim_max }));
    int r = channel_add_socket(&pair.far, SOURCE, SINK, fd);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
    assert_int_equal(r, -EMFILE);
    assert_false(channel_has_stream(&pair.far, SOURCE) || fcntl(fd, F_GETFD) >= 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_frame_is_taken_only_when_whole),
        cmocka_unit_test(a_peer_that_breaks_the_rules_is_found_out),
        cmocka_unit_test(a_sink_takes_one_window_and_nothing_after_its_end),
        cmocka_unit_test(a_stalled_stream_holds_up_nothing_else_and_resumes),
        cmocka_unit_test(a_socket_that_cannot_be_added_gives_the_cause),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
