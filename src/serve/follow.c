#include "serve/follow.h"

#include <poll.h>
#include <sys/socket.h>

#define CHUNK_BYTES (64 * KIB)
#define UNFINISHED_MAX_BYTES 3

enum {
    WAIT_EVENTS = 3,
    WAIT_CANCEL,
    WAIT_COUNT
};

static const char *const stream_names[] = { "stdin", "stdout", "stderr" };

/* The start and the end of a long stream, which are the parts that tend to show errors. */
struct excerpt {
    char *head;
    size_t half;
    uint64_t total;
};

/* Where a command's output and notices go: to `fd` as they come, or with -1 into the excerpts and the call. */
struct follower {
    struct tenant_call *call;
    int fd;
    struct excerpt excerpts[3];
    char unfinished[3][UNFINISHED_MAX_BYTES]; /* the start of a character that the next chunk ends */
    size_t unfinished_len[3];
};

/* gather_output(), stream_output() and take_notice() return false to give up. */
static bool gather_output(struct excerpt *excerpt, const char *bytes, size_t len)
{
    if (!excerpt->half || (len && !excerpt->head && !(excerpt->head = malloc(2 * excerpt->half))))
        return false;
    for (size_t n; len; bytes += n, len -= n, excerpt->total += n) {
        bool in_head = excerpt->total < excerpt->half;
        size_t at = in_head ? excerpt->total : excerpt->half + excerpt->total % excerpt->half;

        n = MIN((in_head ? excerpt->half : 2 * excerpt->half) - at, len);
        memcpy(excerpt->head + at, bytes, n);
    }
    return true;
}

static bool stream_output(struct follower *follower, int stream, const char *bytes, size_t len)
{
    char joined[UNFINISHED_MAX_BYTES + CHUNK_BYTES];
    size_t *left = &follower->unfinished_len[stream], total = *left + len;

    memcpy(mempcpy(joined, follower->unfinished[stream], *left), bytes, len);
    *left = 0;

    json_auto_t *line = json_pack("{ssso}", "event", stream_names[stream], "data",
                                  parse_text(span_make(joined, total), len ? left : NULL));
    memcpy(follower->unfinished[stream], joined + total - *left, *left);
    return total == *left || service_send_line(follower->fd, line);
}

static bool take_notice(struct follower *follower, const char *message)
{
    if (follower->fd < 0) {
        call_add_notice(follower->call, message);
        return true;
    }

    json_auto_t *line = json_pack("{ssso}", "event", "notice", "message", parse_text(span_of(message), NULL));
    return service_send_line(follower->fd, line);
}

static void feed(struct pollfd *wait, const char **input, size_t *len)
{
    ssize_t n = *len ? send(wait->fd, *input, *len, MSG_DONTWAIT | MSG_NOSIGNAL) : 0;

    if (n > 0) {
        *input += n;
        *len -= (size_t)n;
    }
    if (*len == 0 || (n < 0 && !errno_is_transient(errno)))
        fd_close(&wait->fd);
}

static bool drain(struct follower *follower, struct pollfd *wait, int stream)
{
    char chunk[CHUNK_BYTES];
    ssize_t n = recv(wait->fd, chunk, sizeof(chunk), MSG_DONTWAIT);

    if (n < 0 && errno_is_transient(errno))
        return true;
    if (n <= 0)
        fd_close(&wait->fd);
    return follower->fd < 0 ? gather_output(&follower->excerpts[stream], chunk, (size_t)MAX(n, 0))
                            : stream_output(follower, stream, chunk, (size_t)MAX(n, 0));
}

/* Returns the last event as JSON, or NULL after giving up. The end of a stream is taken as output of no bytes. */
static json_t *follow(struct follower *follower, struct hushbox_process *process)
{
    const json_t *text = json_object_get(follower->call->arguments, "stdin");
    const char *input = json_string_value(text);
    size_t input_len = json_string_length(text);
    struct pollfd waits[WAIT_COUNT] = {
        [WAIT_EVENTS] = { hushbox_process_event_fd(process), POLLIN, 0 },
        [WAIT_CANCEL] = { follower->call->cancel_fd, POLLRDHUP, 0 },
    };
    const struct hushbox_event *event = NULL;
    bool goes_on = true;

    for (int i = STDIN_FILENO; i <= STDERR_FILENO; i++)
        waits[i] = (struct pollfd){ hushbox_process_take_stream(process, i), i == STDIN_FILENO ? POLLOUT : POLLIN, 0 };
    while (goes_on && (waits[WAIT_EVENTS].fd >= 0 || waits[STDOUT_FILENO].fd >= 0 || waits[STDERR_FILENO].fd >= 0)) {
        if (poll(waits, WAIT_COUNT, -1) < 0) {
            goes_on = errno == EINTR;
            continue;
        }
        goes_on = !waits[WAIT_CANCEL].revents;
        if (waits[STDIN_FILENO].revents)
            feed(&waits[STDIN_FILENO], &input, &input_len);
        for (int i = STDOUT_FILENO; i <= STDERR_FILENO && goes_on; i++)
            goes_on = !waits[i].revents || drain(follower, &waits[i], i);
        if (waits[WAIT_EVENTS].revents && (event = hushbox_process_next_event(process))->message[0] && goes_on)
            goes_on = take_notice(follower, event->message);
        if (event && event->kind == HUSHBOX_EVENT_ENDED)
            waits[WAIT_EVENTS].fd = -1;
    }

    json_t *end = goes_on && event
                      ? json_pack("{siss}", "exit_code", event->exit_code, "reason", hushbox_reason_name(event->reason))
                      : NULL;
    /* Free the process before closing its streams, so that a running command is killed and does not just finish. */
    hushbox_process_free(process);
    for (int i = STDIN_FILENO; i <= STDERR_FILENO; i++)
        fd_close(&waits[i].fd);
    return end;
}

/* Past its head, the excerpt is a ring. */
static json_t *excerpt_text(const struct excerpt *excerpt)
{
    size_t half = excerpt->half, oldest = excerpt->total % half;
    AUTO_BUF struct buf out = { 0 };

    if (excerpt->total <= 2 * half)
        return parse_text(span_make(excerpt->head, excerpt->total), NULL);
    buf_add(&out, span_make(excerpt->head, half));
    buf_printf(&out, "\n[hushbox: %llu bytes were cut here]\n", (unsigned long long)(excerpt->total - 2 * half));
    buf_add(&out, span_make(excerpt->head + half + oldest, half - oldest));
    buf_add(&out, span_make(excerpt->head + half, oldest));
    return out.failed ? NULL : parse_text(buf_span(&out), NULL);
}

int follow_gather(struct tenant_call *call, struct hushbox_process *process)
{
    struct follower follower = { call, .fd = -1 };
    bool is_cut = false;
    int failures = 0;

    for (int i = STDOUT_FILENO; i <= STDERR_FILENO; i++)
        follower.excerpts[i].half = call->output_max_bytes / 2;
    call->result = follow(&follower, process);
    for (int i = STDOUT_FILENO; i <= STDERR_FILENO; i++) {
        failures |= json_object_set_new(call->result, stream_names[i], excerpt_text(&follower.excerpts[i]));
        is_cut |= follower.excerpts[i].total > call->output_max_bytes;
        free(follower.excerpts[i].head);
    }
    failures |= json_object_set_new(call->result, "truncated", json_boolean(is_cut));
    failures |= json_object_set(call->result, "notices", call->notices);
    return failures ? call_fail(call, -ECANCELED, "the command was ended, as its caller has gone or memory is short")
                    : 0;
}

void follow_stream(struct tenant_call *call, struct hushbox_process *process, int fd)
{
    struct follower follower = { call, fd };
    json_auto_t *end = follow(&follower, process);

    if (json_object_set_new(end, "event", json_string("ended")) == 0)
        service_send_line(fd, end);
}
