#include "keeper/loop.h"

#include "base/clock.h"
#include "keeper/sandbox.h"

void loop_feed(struct sandbox *sandbox, struct life_event event)
{
    event.now_ms = clock_now_ms();
    event.is_copying = sandbox->sync.is_busy;

    unsigned actions = life_feed(&sandbox->life, event);
    if (actions & LIFE_ASK_TO_END)
        channel_send(&sandbox->channel, FRAME_SHUT_DOWN, 0, SPAN(""));
    if (actions & LIFE_DROP_CHANNEL)
        sandbox->channel.peer_gone = true;
    if (actions & LIFE_WARN_UNFLUSHED)
        clients_warn(sandbox, "the guest did not finish writing, so its last changes may be lost");
    if (actions & LIFE_WARN_STILL_SAVING)
        clients_warn(sandbox, "the guest's changes are still being saved; a second signal gives them up");
}

void loop_abandon(struct sandbox *sandbox, const struct error *why)
{
    life_overrule(&sandbox->life, &(struct outcome){ HUSHBOX_REASON_REFUSED, HUSHBOX_EXIT_REFUSED, *why });
    loop_feed(sandbox, (struct life_event){ LIFE_ABORT });
}

static bool has_drained(struct sandbox *sandbox)
{
    return commands_main_has_drained(sandbox) ||
           (sandbox->link.agent == AGENT_EMPTY && !channel_has_sinks(&sandbox->channel));
}

static bool at_once(struct sandbox *sandbox)
{
    (void)sandbox;
    return true;
}

static void halt_guest(struct sandbox *sandbox)
{
    bool has_processes = !sandbox->life.channel_failure && sandbox->link.agent != AGENT_EMPTY;

    if (has_processes && (sandbox->life.state == LIFE_FLUSHING || tunnel_is_sending(sandbox)))
        channel_send(&sandbox->channel, FRAME_HALT, 0, SPAN(""));
    network_finish(sandbox);
}

/* Closing the tunnel any earlier would look to the gateway as if the guest had finished each connection. */
static bool has_forwarded(struct sandbox *sandbox)
{
    return !tunnel_is_sending(sandbox) || network_has_finished(sandbox);
}

static void start_saving(struct sandbox *sandbox)
{
    sync_start_last(sandbox);
    view_link_finish(sandbox);
}

static bool has_saved(struct sandbox *sandbox)
{
    return sync_is_idle(sandbox) && view_link_has_finished(sandbox);
}

static void destroy_guest(struct sandbox *sandbox)
{
    guest_destroy(&sandbox->guest, sandbox->backend);
    network_finish(sandbox);
}

/* Output from before the guest was cut off still goes to the log, and to the clients that are still connected. */
static void wind_down(struct sandbox *sandbox)
{
    life_conclude(&sandbox->life, &(struct outcome){ HUSHBOX_REASON_EXITED });
    channel_wind_down(&sandbox->channel);
    held_watch_finish(sandbox);
}

static bool has_logged(struct sandbox *sandbox)
{
    return sandbox->records.tap_count == 0 && held_watch_is_idle(sandbox);
}

static bool has_delivered(struct sandbox *sandbox)
{
    return sandbox->clients.count == 0 || !channel_has_sinks(&sandbox->channel);
}

/* For each state: what is done on entering it, after its parts are closed, and the test that gives LIFE_DONE. */
static const struct {
    void (*enter)(struct sandbox *sandbox);
    bool (*is_done)(struct sandbox *sandbox);
} states[LIFE_ENDED + 1] = {
    [LIFE_DRAINING] = { NULL, has_drained },
    [LIFE_CUT_OFF] = { NULL, at_once },
    [LIFE_FLUSHING] = { halt_guest, NULL },
    [LIFE_FORWARDING] = { NULL, has_forwarded },
    [LIFE_SETTLING] = { guest_link_let_go, sync_is_idle },
    [LIFE_SAVING] = { start_saving, has_saved },
    [LIFE_CLOSING] = { destroy_guest, network_has_finished },
    [LIFE_LOGGING] = { wind_down, has_logged },
    [LIFE_RECORDING] = { clients_tell_guests_notes, records_write_end },
    [LIFE_DELIVERING] = { clients_tell_ended, has_delivered },
};

/* Enters each state after `entered` that the life has reached or passed. Returns the state in which the life waits. */
static enum life_state advance(struct sandbox *sandbox, const struct loop_part *const *parts, enum life_state entered)
{
    for (;;) {
        while (entered < sandbox->life.state) {
            entered++;
            for (const struct loop_part *const *part = parts; *part; part++)
                if ((*part)->until == entered && (*part)->close)
                    (*part)->close(sandbox);
            if (states[entered].enter)
                states[entered].enter(sandbox);
        }
        if (!states[entered].is_done || !states[entered].is_done(sandbox))
            return entered;
        loop_feed(sandbox, (struct life_event){ LIFE_DONE });
    }
}

static bool is_in_use(const struct sandbox *sandbox)
{
    return commands_are_in_use(sandbox) || sandbox->ports.connection_count || sandbox->sync.is_busy;
}

static void turn(struct sandbox *sandbox, const struct loop_part *const *parts, enum life_state state)
{
    uint64_t deadline_ms = life_deadline(&sandbox->life);
    int r;

    poller_begin(&sandbox->poller);
    for (const struct loop_part *const *part = parts; *part; part++) {
        if (state >= (*part)->until)
            continue;
        if ((*part)->flush && !sandbox->life.channel_failure && (r = (*part)->flush(sandbox)) < 0) {
            loop_feed(sandbox, (struct life_event){ LIFE_CHANNEL_LOST, .code = r });
            return;
        }
        if ((*part)->watch)
            (*part)->watch(sandbox);
        if ((*part)->deadline)
            deadline_ms = clock_earlier(deadline_ms, (*part)->deadline(sandbox));
    }
    /* A failure of poll() ends the sandbox. The ending still needs turns, which then run on the clock alone. */
    if ((r = poller_wait(&sandbox->poller, deadline_ms)) < 0) {
        poller_free(&sandbox->poller);
        poll(NULL, 0, LOOP_CROWDED_PAUSE_MS);
        loop_feed(sandbox, (struct life_event){ LIFE_CHANNEL_LOST, .code = r });
    }
    /* Counted as activity before the parts run, because the last command or connection may end in this turn. */
    if (is_in_use(sandbox))
        loop_feed(sandbox, (struct life_event){ LIFE_ACTIVITY });
    for (const struct loop_part *const *part = parts; *part; part++)
        if (state < (*part)->until && (*part)->attend)
            (*part)->attend(sandbox);
    loop_feed(sandbox, (struct life_event){ LIFE_TICK, .is_in_use = is_in_use(sandbox) });
}

void loop_run(struct sandbox *sandbox, const struct loop_part *const *parts)
{
    for (enum life_state state = LIFE_RUNNING; (state = advance(sandbox, parts, state)) != LIFE_ENDED;) {
        turn(sandbox, parts, state);
        if (life_is_ending(&sandbox->life))
            network_finish(sandbox);
    }
}
