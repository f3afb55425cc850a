/*
 * A keeper that `hushbox remote` starts. It starts a backend and passes the guest's channel on, with the guest's
 * network added where the agent does not tunnel that itself. The caller's keeper has the commands, the gateway and the
 * secrets.
 */
#include "backend/remote/protocol.h"
#include "base/clock.h"
#include "keeper/sandbox.h"
#include "net/tunnel.h"

struct relay {
    struct sandbox *sandbox; /* whose channel leads to the agent */
    struct channel caller;
    struct guest_tunnel guest_tunnel;
    bool has_lost_caller;
};

static void relay_free(struct relay *relay)
{
    channel_free(&relay->caller);
    capture_free(&relay->guest_tunnel.capture);
}

static int send_facts(struct sandbox *sandbox, const struct client *owner, struct error *error)
{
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
    message_send(owner->fd, CONTROL_TEXT, buf_span(&body), NULL, 0);
    return 0;
}

static int start(struct relay *relay, struct client *owner, int caller_fd, struct error *error)
{
    struct sandbox *sandbox = relay->sandbox;
    struct guest *guest = &sandbox->guest;
    int r = channel_init(&relay->caller, caller_fd, CHANNEL_AGENT_MAX_BYTES);

    if (r < 0)
        return error_set(error, r, "open the channel");
    sandbox->spec->is_told_to_trust = sandbox->launch.flags & LAUNCH_TRUST;
    if ((r = sandbox_start_backend(sandbox, error)) < 0 || (r = sandbox_await_backend(sandbox, error)) < 0 ||
        (r = clients_listen(sandbox, error)) < 0 || (r = records_start(sandbox, error)) < 0 ||
        (r = presence_start(sandbox, error)) < 0 || (r = send_facts(sandbox, owner, error)) < 0)
        return r;
    owner->awaits_end = true;
    clients_tell_guests_notes(sandbox);
    relay->guest_tunnel.capture = guest->capture;
    guest->capture.count = 0;
    sandbox->channel.last_passed_id = UINT32_MAX;
    relay->caller.last_passed_id = guest->is_tunnelled ? UINT32_MAX : CHANNEL_FIRST_TUNNEL_ID - 1;
    sandbox->next_attention_ms = guest->attention_interval_ms ? clock_now_ms() : 0;
    return 0;
}

static int pass_to_guest(struct relay *relay)
{
    struct sandbox *sandbox = relay->sandbox;
    struct frame frame;
    int r;

    while ((r = channel_next(&relay->caller, &frame)) > 0) {
        /* A backend that has the guest's sockets made those of FRAME_LISTEN too, from the rules that it was given. */
        if (sandbox->guest.is_tunnelled || (frame.type != FRAME_DATAGRAM && frame.type != FRAME_LISTEN))
            channel_send(&sandbox->channel, frame.type, frame.id, frame.body);
        else if (frame.type == FRAME_DATAGRAM &&
                 (r = guest_tunnel_take_frame(&relay->guest_tunnel, &relay->caller, &frame)) < 0)
            break;
    }
    relay->has_lost_caller = r < 0;
    return r;
}

static int pass_to_caller(struct relay *relay)
{
    struct sandbox *sandbox = relay->sandbox;
    struct frame frame;
    int r;

    while ((r = channel_next(&sandbox->channel, &frame)) > 0) {
        uint64_t kills = frame.type == FRAME_EXITED ? sandbox->backend->memory_kills(&sandbox->guest) : 0;

        if (frame.type == FRAME_EXITED)
            guest_tunnel_attend(&relay->guest_tunnel, &relay->caller, NULL);
        if (kills)
            channel_send(&relay->caller, FRAME_MEMORY_KILLS, 0, NUMBER64_BODY(kills));
        channel_send(&relay->caller, frame.type, frame.id, frame.body);
    }
    return r;
}

static int turn(struct relay *relay)
{
    struct sandbox *sandbox = relay->sandbox;
    struct poller *poller = &sandbox->poller;
    int r;

    if ((r = channel_flush(&relay->caller)) < 0 || (r = channel_flush(&sandbox->channel)) < 0)
        return r;
    poller_begin(poller);
    channel_watch(&relay->caller, poller);
    sandbox->channel.slot = 0;
    if (!channel_is_backed_up(&relay->caller))
        channel_watch(&sandbox->channel, poller);
    guest_tunnel_watch(&relay->guest_tunnel, &relay->caller, poller);
    clients_watch(sandbox);

    poller_slot attention = poller_add(poller, sandbox->guest.attention_fd, POLLIN);
    if ((r = sandbox_wait(sandbox, clock_earlier(sandbox->next_attention_ms, sandbox->presence.next_check_ms))) < 0)
        return r;
    if (poller_ready(poller, attention) || clock_is_due(sandbox->next_attention_ms))
        sandbox_attend_backend(sandbox);
    channel_transfer(&relay->caller, poller);
    channel_transfer(&sandbox->channel, poller);
    guest_tunnel_attend(&relay->guest_tunnel, &relay->caller, poller);
    clients_attend(sandbox);
    presence_attend(sandbox);
    return (r = pass_to_guest(relay)) < 0 ? r : pass_to_caller(relay);
}

static void step(void *context)
{
    struct relay *relay = context;
    struct sandbox *sandbox = relay->sandbox;

    if (sandbox->ending.has_begun) {
        poller_begin(&sandbox->poller);
        clients_watch(sandbox);
        sandbox_wait(sandbox, 0);
        clients_attend(sandbox);
        return;
    }

    int r = sandbox->is_over ? 0 : turn(relay);
    if (r == 0 && !sandbox->is_over && !sandbox->stop_deadline_ms)
        return;
    sandbox->channel_failure = relay->has_lost_caller ? 0 : r;
    sandbox->ending.has_begun = sandbox->is_over = true;
    ending_let_go(sandbox);
    channel_flush(&relay->caller);
    relay_free(relay);
}

int relay_run(struct sandbox *sandbox, struct client *owner, int caller_fd, struct error *error)
{
    static const struct error stopped = { "the sandbox was stopped there; start it again" };
    AUTO(relay_free) struct relay relay = { .sandbox = sandbox, .caller.fd = -1 };
    int r = start(&relay, owner, caller_fd, error);

    if (r < 0)
        return r;
    sandbox_lend_loop(sandbox, step, &relay);
    while (!sandbox->ending.has_begun) {
        step(&relay);
        sync_queue_run(sandbox);
    }
    if (sandbox->stop_deadline_ms && !sandbox->presence.is_lost)
        sandbox_abandon(sandbox, &stopped);
    else if (sandbox->channel_failure)
        sandbox_judge_broken_channel(sandbox, sandbox->channel_failure);
    sync_queue_end(sandbox);
    guest_destroy(&sandbox->guest, sandbox->backend);
    clients_tell_guests_notes(sandbox);
    records_end(sandbox);
    clients_stop_listening(sandbox);
    records_release(sandbox);
    clients_tell_ended(sandbox);
    return 0;
}
