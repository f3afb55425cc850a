#include "backend/remote/multiplexer.h"

#include "base/clock.h"
#include "base/fd.h"

#include <sys/socket.h>
#include <sys/wait.h>

struct beats {
    uint64_t next_ms;
    unsigned silent;
};

void multiplexer_free(struct multiplexer *multiplexer)
{
    channel_free(&multiplexer->channel);
    fd_close(&multiplexer->complaint_fd);
    buf_free(&multiplexer->complaint);
}

void multiplexer_read_complaint(struct multiplexer *multiplexer)
{
    ssize_t n = fd_read_some(multiplexer->complaint_fd, &multiplexer->complaint, MULTIPLEXER_COMPLAINT_MAX_BYTES);

    if (n == 0 || (n < 0 && !errno_is_transient((int)-n)))
        fd_close(&multiplexer->complaint_fd);
    if (buf_len(&multiplexer->complaint) > MULTIPLEXER_COMPLAINT_MAX_BYTES)
        buf_consume(&multiplexer->complaint, buf_len(&multiplexer->complaint) - MULTIPLEXER_COMPLAINT_MAX_BYTES);
}

static int turn(struct multiplexer *multiplexer, struct poller *poller, struct beats *beats)
{
    struct channel *channel = &multiplexer->channel;
    struct frame frame;
    int r;

    poller_begin(poller);
    channel_watch(channel, poller);
    poller_slot cancel = poller_add(poller, multiplexer->cancel_fd, POLLRDHUP);
    poller_slot complaint = poller_add(poller, multiplexer->complaint_fd, POLLIN);
    if ((r = poller_wait(poller, beats->next_ms)) < 0 || poller_ready(poller, cancel))
        return r < 0 ? r : -ECANCELED;
    if (poller_ready(poller, complaint))
        multiplexer_read_complaint(multiplexer);

    size_t unread = buf_len(&channel->in);
    channel_transfer(channel, poller);
    if (buf_len(&channel->in) > unread)
        beats->silent = 0;
    while ((r = channel_next(channel, &frame)) > 0)
        if (frame.type != FRAME_PING)
            return -EPROTO;
    if (r == 0 && clock_is_due(beats->next_ms)) {
        beats->next_ms = clock_now_ms() + MULTIPLEXER_BEAT_MS;
        channel_send(channel, FRAME_PING, 0, SPAN(""));
        r = ++beats->silent < MULTIPLEXER_MAX_SILENT_BEATS ? 0 : -ETIMEDOUT;
    }
    return r < 0 ? r : channel_flush(channel);
}

int multiplexer_run(struct multiplexer *multiplexer, int *stream_fds, bool is_server)
{
    AUTO(poller_free) struct poller poller = { 0 };
    struct beats beats = { clock_now_ms() + MULTIPLEXER_BEAT_MS };
    struct channel *channel = &multiplexer->channel;
    int r = 0;

    for (uint32_t i = 0; i < REMOTE_STREAM_COUNT && r == 0; i++)
        r = channel_add_socket(channel, 2 * i + is_server, 2 * i + !is_server, fd_take(&stream_fds[i]));
    while (r == 0 && channel_has_stream(channel, 2 * REMOTE_CONTROL_STREAM) &&
           channel_has_stream(channel, 2 * REMOTE_CONTROL_STREAM + 1))
        r = turn(multiplexer, &poller, &beats);
    for (uint32_t id = 0; id < 2 * REMOTE_STREAM_COUNT; id++)
        channel_drop_stream(channel, id);
    return r;
}

static pid_t start_session(void (*session)(int *stream_fds), int *stream_fds)
{
    int theirs[REMOTE_STREAM_COUNT];

    for (size_t i = 0; i < REMOTE_STREAM_COUNT; i++) {
        int r = fd_make_pair(&stream_fds[i], &theirs[i], NULL);

        if (r < 0)
            return r;
    }

    pid_t pid = fork();
    if (pid < 0)
        return -errno;
    for (size_t i = 0; i < REMOTE_STREAM_COUNT; i++)
        fd_close(pid ? &theirs[i] : &stream_fds[i]);
    if (pid)
        return pid;

    AUTO_CLOSE int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (dup2(null_fd, STDIN_FILENO) >= 0 && dup2(null_fd, STDOUT_FILENO) >= 0)
        session(theirs);
    exit(EXIT_SUCCESS);
}

int multiplexer_serve(void (*session)(int *stream_fds))
{
    struct multiplexer multiplexer = MULTIPLEXER_INIT(-1);
    int stream_fds[REMOTE_STREAM_COUNT] = { 0 }, r;
    pid_t pid = start_session(session, stream_fds);

    if ((r = pid) < 0 || (r = fd_write_all(STDOUT_FILENO, SPAN("\n" REMOTE_GREETING HUSHBOX_VERSION "\n"))) < 0 ||
        (r = channel_init(&multiplexer.channel, STDIN_FILENO, CHANNEL_CHUNK_BYTES)) < 0 ||
        (r = fd_set_nonblocking(STDOUT_FILENO)) < 0)
        return r;
    multiplexer.channel.out_fd = STDOUT_FILENO;
    multiplexer_run(&multiplexer, stream_fds, true);
    multiplexer_free(&multiplexer);
    waitpid(pid, NULL, 0);
    return 0;
}
