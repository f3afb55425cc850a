#include "keeper/guest_link.h"

#include "base/clock.h"
#include "keeper/sandbox.h"

#include <sys/socket.h>

#define IDS_PER_COMMAND 4
/* A tunnelled guest that misses MAX_PINGS pings has hung. Pings are counted, not timed, as the keeper may stall too. */
#define PING_INTERVAL_MS 2000
#define MAX_PINGS 15

static void tell_at_once(void *sandbox, const char *text)
{
    clients_tell(sandbox, HUSHBOX_EVENT_NOTICE, "%s", text);
}

int guest_link_start(struct sandbox *sandbox, struct error *error)
{
    struct guest *guest = &sandbox->guest;
    int r;

    guest->storage = &sandbox->spec->storage;
    guest->tell = tell_at_once;
    guest->teller = sandbox;
    guest->is_fleeting = sandbox->launch.flags & LAUNCH_FLEETING;
    if ((r = backend_choose(sandbox->spec, &sandbox->backend, error)) < 0 || (r = ports_listen(sandbox, error)) < 0 ||
        (r = sandbox->backend->plan(guest, true, error)) < 0 || (r = records_begin_run(sandbox, error)) < 0 ||
        (r = sandbox->backend->start(guest, error)) < 0 ||
        (r = spec_protect(sandbox->spec, &guest->protected, error)) < 0)
        return r;
    /* Raised only now, so that the guest does not inherit the limit. Each command and connection takes descriptors. */
    fd_raise_limit();
    r = channel_init(&sandbox->channel, fd_take(&guest->channel_fd), CHANNEL_CHUNK_BYTES);
    return r < 0 ? error_set(error, r, "open the channel") : 0;
}

int guest_link_await_start(struct sandbox *sandbox, struct error *error)
{
    int r = sandbox->backend->await_start ? sandbox->backend->await_start(&sandbox->guest, error) : 0;

    sandbox->link.next_upkeep_ms = sandbox->guest.attention_interval_ms ? clock_now_ms() : 0;
    sandbox->link.next_ping_ms = sandbox->guest.is_tunnelled ? clock_now_ms() + PING_INTERVAL_MS : 0;
    return r;
}

uint32_t guest_link_next_id(struct sandbox *sandbox)
{
    struct guest_link *link = &sandbox->link;

    /* After half a billion commands the ids wrap around, so skip any that is still in use. */
    do
        link->last_id = (link->last_id + IDS_PER_COMMAND) % CHANNEL_FIRST_TUNNEL_ID;
    while (link->last_id == 0 || link->last_id == sandbox->commands.main_id ||
           channel_has_stream(&sandbox->channel, link->last_id + STDOUT_FILENO));
    return link->last_id;
}

static void do_upkeep(struct sandbox *sandbox)
{
    uint64_t interval_ms = sandbox->guest.attention_interval_ms;
    struct error why;

    sandbox->link.next_upkeep_ms = interval_ms ? clock_now_ms() + interval_ms : 0;
    if (sandbox->backend->attend(&sandbox->guest, &why) < 0)
        loop_abandon(sandbox, &why);
    clients_tell_guests_notes(sandbox);
}

void guest_link_catch_up(struct sandbox *sandbox)
{
    if (sandbox->life.state < upkeep_part.until && fd_poll(sandbox->guest.attention_fd, POLLIN, 0) > 0)
        do_upkeep(sandbox);
}

static void watch_upkeep(struct sandbox *sandbox)
{
    int fd = sandbox->sync.is_busy ? -1 : sandbox->guest.attention_fd;

    sandbox->link.upkeep_slot = poller_add(&sandbox->poller, fd, POLLIN);
}

static uint64_t upkeep_deadline(const struct sandbox *sandbox)
{
    return sandbox->sync.is_busy ? 0 : sandbox->link.next_upkeep_ms;
}

static void attend_upkeep(struct sandbox *sandbox)
{
    if (poller_ready(&sandbox->poller, sandbox->link.upkeep_slot) || clock_is_due(upkeep_deadline(sandbox)))
        do_upkeep(sandbox);
}

const struct loop_part upkeep_part = {
    .until = LIFE_SETTLING, .watch = watch_upkeep, .deadline = upkeep_deadline, .attend = attend_upkeep
};

static int flush_streams(struct sandbox *sandbox)
{
    return sandbox->life.state < LIFE_SETTLING ? channel_flush(&sandbox->channel) : 0;
}

static void watch_streams(struct sandbox *sandbox)
{
    channel_watch(&sandbox->channel, &sandbox->poller);
}

static void attend_streams(struct sandbox *sandbox)
{
    channel_transfer(&sandbox->channel, &sandbox->poller);
}

const struct loop_part streams_part = {
    .until = LIFE_ENDED, .flush = flush_streams, .watch = watch_streams, .attend = attend_streams
};

static int take_hello(struct sandbox *sandbox, const struct frame *frame)
{
    uint32_t version;

    if (frame->type != FRAME_HELLO || number32_get(frame->body, UINT32_MAX, &version) < 0 || version != CHANNEL_VERSION)
        return -EPROTO;
    sandbox->link.agent = AGENT_READY;
    if (!sandbox->commands.main_id)
        clients_tell_started(sandbox);
    return 0;
}

static int take_frame(struct sandbox *sandbox, const struct frame *frame)
{
    if (sandbox->link.agent == AGENT_SILENT)
        return take_hello(sandbox, frame);
    if (frame->type == FRAME_EMPTY && (sandbox->life.stop_deadline_ms || life_is_ending(&sandbox->life))) {
        sandbox->link.agent = AGENT_EMPTY;
        ports_close(sandbox);
        loop_feed(sandbox, (struct life_event){ LIFE_GUEST_EMPTY });
    } else if (frame->type == FRAME_PONG && sandbox->guest.is_tunnelled) {
        sandbox->link.unanswered_pings = 0;
    } else if (frame->type == FRAME_MEMORY_KILLS && sandbox->guest.is_tunnelled) {
        return number64_get(frame->body, &sandbox->guest.told_memory_kills);
    } else if (frame->type == FRAME_OPEN || frame->type == FRAME_DATAGRAM) {
        return tunnel_take_frame(sandbox, frame);
    } else if (frame->type == FRAME_SSH_CALLED) {
        return ssh_relay_take_frame(sandbox, frame);
    } else if (!life_is_ending(&sandbox->life)) {
        loop_feed(sandbox, (struct life_event){ LIFE_ACTIVITY });
        return commands_take_frame(sandbox, frame);
    }
    return 0;
}

static uint64_t ping_deadline(const struct sandbox *sandbox)
{
    return sandbox->life.channel_failure ? 0 : sandbox->link.next_ping_ms;
}

static int ping(struct sandbox *sandbox)
{
    if (!clock_is_due(sandbox->link.next_ping_ms))
        return 0;
    sandbox->link.next_ping_ms = clock_now_ms() + PING_INTERVAL_MS;
    channel_send(&sandbox->channel, FRAME_PING, 0, NUMBER64_BODY(clock_wall_ms()));
    return sandbox->link.unanswered_pings++ < MAX_PINGS ? 0 : -ETIMEDOUT;
}

static void attend_frames(struct sandbox *sandbox)
{
    struct frame frame;
    int r = 0;

    if (sandbox->life.channel_failure)
        return;
    while (sandbox->life.state != LIFE_CUT_OFF && (r = channel_next(&sandbox->channel, &frame)) > 0 &&
           (r = take_frame(sandbox, &frame)) == 0)
        continue;
    if (sandbox->channel.has_output)
        loop_feed(sandbox, (struct life_event){ LIFE_ACTIVITY });
    sandbox->channel.has_output = false;
    if (r < 0 || (r = ping(sandbox)) < 0)
        loop_feed(sandbox, (struct life_event){ LIFE_CHANNEL_LOST, .code = r });
}

const struct loop_part frames_part = { .until = LIFE_SETTLING, .deadline = ping_deadline, .attend = attend_frames };

void guest_link_let_go(struct sandbox *sandbox)
{
    sandbox->channel.peer_gone = true;
    /* A broken channel is left untouched, so that the backend can tell why it broke. */
    if (backend_has(backend_of_spec(sandbox->spec), BACKEND_RUNS_REMOTELY) && !sandbox->life.channel_failure)
        shutdown(sandbox->channel.fd, SHUT_RDWR);
}

void guest_link_judge_loss(struct sandbox *sandbox, const struct error *explanation)
{
    struct outcome outcome = { HUSHBOX_REASON_REFUSED, HUSHBOX_EXIT_REFUSED };
    int code = sandbox->life.fatal_failure;

    if (sandbox->backend->memory_kills(&sandbox->guest))
        commands_blame_memory(sandbox->spec, &outcome);
    else if (explanation->message[0])
        outcome.why = *explanation;
    else if (code == -EPROTO)
        error_format(&outcome.why, 0, "the guest sent nonsense on its channel, so the sandbox was ended");
    else if (code == -EPIPE)
        error_format(&outcome.why, 0, "the sandbox was killed from outside, or ran out of memory");
    else if (code == -ETIMEDOUT)
        error_format(&outcome.why, 0, "the guest has hung: it did not answer for %d s, so the sandbox was ended",
                     MAX_PINGS * PING_INTERVAL_MS / 1000);
    else
        error_format(&outcome.why, code, "go on talking to the sandbox");
    /* The command's own status would hide that its output is cut short. */
    if (sandbox->guest.is_tunnelled && sandbox->commands.main_has_ended && !commands_main_has_drained(sandbox))
        life_overrule(&sandbox->life, &outcome);
    else
        life_conclude(&sandbox->life, &outcome);
}
