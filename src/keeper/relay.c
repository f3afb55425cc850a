#include "keeper/relay.h"

#include "backend/remote/protocol.h"
#include "net/tunnel.h"

/*
 * A relay joins two channels: `caller` leads to the caller's keeper, and the sandbox's own channel to the agent. It
 * adds the frames of the guest's network, in the order in which an agent would: after FRAME_HELLO, and before an end.
 */
struct keeper_relay {
    struct channel caller;
    struct guest_tunnel guest_tunnel;
    bool has_passed_hello;
};

static void relay_free(struct keeper_relay *relay)
{
    channel_free(&relay->caller);
    capture_free(&relay->guest_tunnel.capture);
}

static int send_facts(struct sandbox *sandbox, struct error *error)
{
    const struct keeper_client *owner = sandbox->clients.owner;
    const struct spec *spec = sandbox->spec;
    const char *user = spec_caller(spec, "USER"), *path = spec_caller(spec, "PATH");
    struct guest *guest = &sandbox->guest;
    AUTO_BUF struct buf body = { 0 };

    if (!spec->storage.has_root && path[0])
        strv_set(&guest->variables, SPAN("PATH"), span_of(path));
    if (!spec->storage.has_root && user[0]) {
        strv_set(&guest->variables, SPAN("USER"), span_of(user));
        strv_set(&guest->variables, SPAN("LOGNAME"), span_of(user));
    }

    struct remote_facts facts = {
        .uid = guest->uid,
        .gid = guest->gid,
        .redirect_errno = guest->capture.redirect_errno,
        .has_root = spec->storage.has_root,
        .has_one_id = guest->has_one_id,
        .takes_promises = guest->takes_promises,
        .caches_writes = guest->caches_writes,
        .variables = guest->variables,
        .image = spec->storage.image,
        .protected = guest->protected,
    };
    span_copy(span_of(guest->confined_by->name), facts.backend, sizeof(facts.backend));
    memcpy(facts.home, guest->home, sizeof(facts.home));
    memcpy(facts.folder, guest->folder, sizeof(facts.folder));
    remote_put_facts(&body, &facts);
    if (body.failed || guest->variables.failed)
        return error_memory(error);
    clients_tell_started(sandbox);
    client_send_text(owner, buf_span(&body));
    return 0;
}

static int start(struct sandbox *sandbox, int caller_fd, struct error *error)
{
    struct keeper_relay *relay = sandbox->relay;
    struct guest *guest = &sandbox->guest;
    int r = channel_init(&relay->caller, caller_fd, CHANNEL_AGENT_MAX_BYTES);

    if (r < 0)
        return error_set(error, r, "open the channel");
    sandbox->spec->is_told_to_trust = sandbox->launch.flags & LAUNCH_TRUST;
    if ((r = guest_link_start(sandbox, error)) < 0 || (r = sandbox_complete_start(sandbox, error)) < 0 ||
        (r = send_facts(sandbox, error)) < 0)
        return r;
    clients_tell_guests_notes(sandbox);
    relay->guest_tunnel.capture = guest->capture;
    guest->capture.count = 0;
    sandbox->channel.last_passed_id = UINT32_MAX;
    relay->caller.last_passed_id = guest->is_tunnelled ? UINT32_MAX : CHANNEL_FIRST_TUNNEL_ID - 1;
    return 0;
}

static int pass_to_guest(struct sandbox *sandbox)
{
    struct keeper_relay *relay = sandbox->relay;
    struct frame frame;
    int r;

    while ((r = channel_next(&relay->caller, &frame)) > 0) {
        /* FRAME_LISTEN is dropped if the backend holds the guest's sockets, as it opened those ports from the rules. */
        if (sandbox->guest.is_tunnelled || (frame.type != FRAME_DATAGRAM && frame.type != FRAME_LISTEN))
            channel_send(&sandbox->channel, frame.type, frame.id, frame.body);
        else if (frame.type == FRAME_DATAGRAM &&
                 (r = guest_tunnel_take_frame(&relay->guest_tunnel, &relay->caller, &frame)) < 0)
            break;
    }
    return r;
}

static int pass_to_caller(struct sandbox *sandbox)
{
    struct keeper_relay *relay = sandbox->relay;
    struct frame frame;
    int r;

    while ((r = channel_next(&sandbox->channel, &frame)) > 0) {
        uint64_t kills = frame.type == FRAME_EXITED ? sandbox->backend->memory_kills(&sandbox->guest) : 0;

        relay->has_passed_hello |= frame.type == FRAME_HELLO;
        if (frame.type == FRAME_EXITED || frame.type == FRAME_EMPTY)
            guest_tunnel_attend(&relay->guest_tunnel, &relay->caller, NULL);
        if (kills)
            channel_send(&relay->caller, FRAME_MEMORY_KILLS, 0, NUMBER64_BODY(kills));
        channel_send(&relay->caller, frame.type, frame.id, frame.body);
    }
    return r;
}

static int flush(struct sandbox *sandbox)
{
    int r = channel_flush(&sandbox->relay->caller);

    return r < 0 ? r : channel_flush(&sandbox->channel);
}

static void watch(struct sandbox *sandbox)
{
    struct keeper_relay *relay = sandbox->relay;

    channel_watch(&relay->caller, &sandbox->poller);
    sandbox->channel.slot = 0;
    if (!channel_is_backed_up(&relay->caller))
        channel_watch(&sandbox->channel, &sandbox->poller);
    if (relay->has_passed_hello)
        guest_tunnel_watch(&relay->guest_tunnel, &relay->caller, &sandbox->poller);
}

static void attend(struct sandbox *sandbox)
{
    struct keeper_relay *relay = sandbox->relay;

    channel_transfer(&relay->caller, &sandbox->poller);
    channel_transfer(&sandbox->channel, &sandbox->poller);
    guest_tunnel_attend(&relay->guest_tunnel, &relay->caller, &sandbox->poller);

    bool has_lost_caller = pass_to_guest(sandbox) < 0;
    int r = has_lost_caller ? 0 : pass_to_caller(sandbox);
    if (r < 0)
        loop_feed(sandbox, (struct life_event){ LIFE_CHANNEL_LOST, .code = r });
    /* A relay stops without a grace period, as only the caller's keeper knows when the commands have ended. */
    if (has_lost_caller || sandbox->life.state == LIFE_STOPPING)
        loop_feed(sandbox, (struct life_event){ LIFE_ABORT });
}

static void hang_up(struct sandbox *sandbox)
{
    static const struct error stopped = { "the sandbox was stopped there; start it again" };

    channel_flush(&sandbox->relay->caller);
    relay_free(sandbox->relay);
    if (sandbox->life.stop_deadline_ms && !sandbox->presence.is_lost)
        loop_abandon(sandbox, &stopped);
}

static const struct loop_part relay_part = {
    .until = LIFE_SETTLING, .flush = flush, .watch = watch, .attend = attend, .close = hang_up
};

int relay_run(struct sandbox *sandbox, int caller_fd, struct error *error)
{
    static const struct loop_part *const parts[] = {
        &sync_part,    &upkeep_part,   &view_part,  &listener_part, &records_part,
        &clients_part, &presence_part, &relay_part, NULL,
    };
    AUTO(relay_free) struct keeper_relay relay = { .caller.fd = -1 };

    sandbox->relay = &relay;

    int r = start(sandbox, caller_fd, error);
    if (r == 0)
        loop_run(sandbox, parts);
    sandbox->relay = NULL;
    return r;
}
