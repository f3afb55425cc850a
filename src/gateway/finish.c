#include "gateway/finish.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/process.h"
#include "gateway/report.h"
#include "policy/show.h"
#include "proto/message.h"

#include <poll.h>

/* The queues are polled, since no event says that a socket has sent more. */
#define LOOK_INTERVAL_MS 20
#define NOTICE_AFTER_MS 2000
#define TLS_HANDSHAKE_RECORD "\x16\x03"

/* What the connections still hold, at one look. */
struct backlog {
    const struct connection *upload; /* the first that is known to hold bytes of the guest's */
    size_t upload_count;
    bool is_unsettled; /* some connection's end has not been seen yet */
    uint64_t mark;     /* a hash that changes whenever any connection makes progress */
};

void finish_begin(struct gateway *gateway, enum gateway_patience patience)
{
    if (!gateway->finishing)
        gateway->guest_has_ended = patience == PATIENCE_FULL;
    gateway->finishing = true;
    gateway->patience = patience;
    event_base_loopbreak(gateway->base);
}

/* Whether the guest sent data before the dial ended. A TLS hello, GET or HEAD is useless once the guest has gone. */
static bool has_early_data(const struct connection *connection)
{
    char bytes[sizeof("HEAD")];
    ssize_t n = recv(connection->guest_fd, bytes, sizeof(bytes), MSG_PEEK | MSG_DONTWAIT);
    struct span start = span_make(bytes, (size_t)MAX(n, 0));

    return n > 0 && !span_starts(start, TLS_HANDSHAKE_RECORD) && !span_starts(start, "GET ") &&
           !span_starts(start, "HEAD ");
}

/* Whether more may yet come over the channel. Once the guest has ended, each connection's bytes end in a close. */
static bool awaits_channel(const struct connection *connection)
{
    const struct gateway *gateway = connection->gateway;

    return gateway->guest_has_ended && capture_is_tunnelled(&gateway->capture) && !connection->is_muted &&
           fd_poll(connection->guest_fd, POLLRDHUP, 0) == 0;
}

static bool is_uploading(const struct connection *connection, uint32_t unsent_bytes)
{
    if (connection->is_cut || connection->is_delivered)
        return !connection->is_cut && unsent_bytes;
    return unsent_bytes || connection->held_bytes || awaits_channel(connection) ||
           (!connection->was_dialled && has_early_data(connection));
}

static uint64_t mix(uint64_t mark, uint64_t number)
{
    return (mark ^ number) * 0x100000001b3 + 1;
}

static bool has_arrivals(const struct capture *capture)
{
    for (size_t i = 0; i < capture->count; i++) {
        struct pollfd listener = { capture->fds[i], POLLIN | POLLRDHUP, 0 };

        if (capture_has_traffic(capture, i) && poll(&listener, 1, 0) > 0 && listener.revents == POLLIN)
            return true;
    }
    return false;
}

static struct backlog look(struct gateway *gateway)
{
    struct backlog backlog = { .is_unsettled = gateway->undelivered_count || has_arrivals(&gateway->capture) };

    for (struct connection *each = LIST_FIRST(&gateway->connections); each; each = LIST_NEXT(each, entry)) {
        uint32_t unsent_bytes = connection_count_unsent(each);

        if (is_uploading(each, unsent_bytes) && backlog.upload_count++ == 0)
            backlog.upload = each;
        /* Answers to the pings of a server that takes no data are no progress. */
        if (each->held_bytes && !unsent_bytes)
            backlog.mark = mix(backlog.mark, each->held_bytes);
        else if (unsent_bytes || !each->is_delivered)
            backlog.mark = mix(mix(backlog.mark, each->sent_bytes), unsent_bytes);
    }
    return backlog;
}

static void describe(const struct connection *connection, size_t count, struct buf *out)
{
    struct query query = destination_query(&connection->destination);

    buf_add_string(out, "the upload to ");
    policy_describe_target(&query, false, out);
    if (count > 1)
        buf_printf(out, " (and %zu more)", count - 1);
}

void finish_note_refusal(const struct connection *connection)
{
    AUTO_BUF struct buf text = { 0 };

    describe(connection, 1, &text);
    buf_add_string(&text, " is incomplete, as the server cut the connection after the command had ended");
    /* A server that has answered may have turned the upload down, and the command's own status then tells. */
    message_send(PROCESS_CONTROL_FD, connection->received_bytes ? GATEWAY_WARNING : GATEWAY_UNDELIVERED,
                 buf_span(&text), NULL, 0);
}

static void give_up(struct gateway *gateway, const struct backlog *backlog)
{
    AUTO_BUF struct buf text = { 0 };

    if (backlog->upload) {
        describe(backlog->upload, backlog->upload_count, &text);
        buf_add_string(&text, " is incomplete and was reset");
        if (gateway->patience == PATIENCE_FULL)
            buf_printf(&text, ", as the server took nothing for %d s; check the server, and send it again",
                       LIMIT_FINISH_STALL_MS / 1000);
        message_send(PROCESS_CONTROL_FD, GATEWAY_UNDELIVERED, buf_span(&text), NULL, 0);
    }
    /* Reset the unfinished connections, since a server would take a plain close for the end of the data. */
    for (struct connection *each = LIST_FIRST(&gateway->connections); each; each = LIST_NEXT(each, entry))
        if (!each->is_cut && (!each->is_delivered || connection_count_unsent(each)))
            connection_cut(each);
}

static void on_tick(evutil_socket_t fd, short what, void *base)
{
    (void)fd, (void)what;
    event_base_loopbreak(base);
}

void finish_run(struct gateway *gateway)
{
    struct event *tick = evtimer_new(gateway->base, on_tick, gateway->base);
    uint64_t began_ms = clock_now_ms(), moved_ms = began_ms, beat_ms = began_ms, mark = 0;
    bool has_announced = false;

    event_base_loop(gateway->base, EVLOOP_NONBLOCK | EVLOOP_ONCE);
    for (struct backlog backlog; (backlog = look(gateway)).upload || backlog.is_unsettled; mark = backlog.mark) {
        uint64_t now_ms = clock_now_ms();

        if (backlog.mark != mark)
            moved_ms = now_ms;
        if (!tick || gateway->patience == PATIENCE_NONE ||
            (gateway->patience == PATIENCE_BRIEF && now_ms >= began_ms + LIMIT_FINISH_BRIEF_MS) ||
            now_ms >= moved_ms + (backlog.upload ? LIMIT_FINISH_STALL_MS : LIMIT_FINISH_QUIET_MS)) {
            give_up(gateway, &backlog);
            break;
        }
        if (backlog.upload && !has_announced && now_ms >= began_ms + NOTICE_AFTER_MS) {
            AUTO_BUF struct buf text = { 0 };

            has_announced = true;
            describe(backlog.upload, backlog.upload_count, &text);
            report_notice(gateway, "waiting for %s to finish", buf_string(&text));
        }
        if (now_ms >= beat_ms + GATEWAY_BEAT_MS) {
            beat_ms = now_ms;
            message_offer(PROCESS_CONTROL_FD, GATEWAY_WAITING, SPAN(""));
        }
        /* Without an upload, connections mostly settle in the very next turn. */
        event_add_ms(tick, gateway->undelivered_count || backlog.upload ? LOOK_INTERVAL_MS : 0);
        event_base_dispatch(gateway->base);
    }
    event_drop(&tick);
}
