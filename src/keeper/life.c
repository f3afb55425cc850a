#include "keeper/life.h"

#include "base/clock.h"

#include <signal.h>

#define INTERRUPTED "the command was interrupted"

/* No event leads back to LIFE_RUNNING, so an entry that is left out means that the state stays. */
static const enum life_state transitions[LIFE_ENDED + 1][LIFE_EVENT_COUNT] = {
    [LIFE_RUNNING] = { [LIFE_STOP] = LIFE_STOPPING,
                       [LIFE_MAIN_ENDED] = LIFE_DRAINING,
                       [LIFE_ABORT] = LIFE_CUT_OFF,
                       [LIFE_CHANNEL_LOST] = LIFE_CUT_OFF },
    [LIFE_STOPPING] = { [LIFE_MAIN_ENDED] = LIFE_DRAINING,
                        [LIFE_GUEST_EMPTY] = LIFE_DRAINING,
                        [LIFE_ABORT] = LIFE_CUT_OFF,
                        [LIFE_CHANNEL_LOST] = LIFE_CUT_OFF },
    [LIFE_DRAINING] = { [LIFE_DONE] = LIFE_FLUSHING, [LIFE_ABORT] = LIFE_CUT_OFF, [LIFE_CHANNEL_LOST] = LIFE_CUT_OFF },
    [LIFE_CUT_OFF] = { [LIFE_DONE] = LIFE_FLUSHING },
    [LIFE_FLUSHING] = { [LIFE_DONE] = LIFE_FORWARDING,
                        [LIFE_GUEST_EMPTY] = LIFE_FORWARDING,
                        [LIFE_CHANNEL_LOST] = LIFE_FORWARDING },
    [LIFE_FORWARDING] = { [LIFE_DONE] = LIFE_SETTLING },
    [LIFE_SETTLING] = { [LIFE_DONE] = LIFE_SAVING },
    [LIFE_SAVING] = { [LIFE_DONE] = LIFE_CLOSING },
    [LIFE_CLOSING] = { [LIFE_DONE] = LIFE_LOGGING },
    /* A channel is lost this late only if poll() fails, and these two states have no deadline to end them. */
    [LIFE_LOGGING] = { [LIFE_DONE] = LIFE_RECORDING, [LIFE_CHANNEL_LOST] = LIFE_RECORDING },
    [LIFE_RECORDING] = { [LIFE_DONE] = LIFE_DELIVERING },
    [LIFE_DELIVERING] = { [LIFE_DONE] = LIFE_ENDED, [LIFE_CHANNEL_LOST] = LIFE_ENDED },
};

static bool is_due(uint64_t deadline_ms, uint64_t now_ms)
{
    return deadline_ms && now_ms >= deadline_ms;
}

static void note_activity(struct life *life, uint64_t now_ms)
{
    life->idle_deadline_ms = life->limits.idle_ms ? now_ms + life->limits.idle_ms : 0;
}

void life_start(struct life *life, const struct life_limits *limits, uint64_t now_ms)
{
    life->limits = *limits;
    life->ttl_deadline_ms = limits->ttl_ms ? now_ms + limits->ttl_ms : 0;
    note_activity(life, now_ms);
}

void life_conclude(struct life *life, const struct outcome *outcome)
{
    if (!life->has_outcome)
        life_overrule(life, outcome);
}

void life_overrule(struct life *life, const struct outcome *outcome)
{
    life->outcome = *outcome;
    life->has_outcome = true;
}

bool life_is_ending(const struct life *life)
{
    return life->state >= LIFE_FLUSHING;
}

bool life_is_forced(const struct life *life)
{
    return life->late_signals > 1;
}

uint64_t life_deadline(const struct life *life)
{
    uint64_t haste_ms =
        clock_earlier(life->limits.timeout_deadline_ms, clock_earlier(life->ttl_deadline_ms, life->stop_deadline_ms));

    if (life_is_ending(life))
        return clock_earlier(life->state == LIFE_FLUSHING ? life->flush_deadline_ms : 0, life->haste ? 0 : haste_ms);
    return life->stop_deadline_ms ? life->stop_deadline_ms
                                  : clock_earlier(life->ttl_deadline_ms, life->idle_deadline_ms);
}

/* Turns a LIFE_TICK into the event that a deadline stands for, if one has passed. */
static void take_tick(struct life *life, struct life_event *event)
{
    struct outcome outcome = { HUSHBOX_REASON_TIMEOUT, HUSHBOX_EXIT_TIMEOUT };
    bool is_ttl = is_due(life->ttl_deadline_ms, event->now_ms);

    if (event->is_in_use)
        note_activity(life, event->now_ms);
    if (life->state == LIFE_FLUSHING && is_due(life->flush_deadline_ms, event->now_ms))
        event->kind = LIFE_DONE;
    if (life_is_ending(life) || !is_due(life_deadline(life), event->now_ms))
        return;
    if (life->stop_deadline_ms) {
        event->kind = LIFE_ABORT;
        return;
    }
    error_format(&outcome.why, 0, "--%s %s ran out, so the sandbox was stopped", is_ttl ? "ttl" : "idle",
                 is_ttl ? life->limits.ttl_text : life->limits.idle_text);
    life_conclude(life, &outcome);
    event->kind = LIFE_STOP;
    event->grace_ms = LIFE_GRACE_MS;
}

static unsigned take_signal(struct life *life, struct life_event *event)
{
    if (!life_is_ending(life)) {
        life->signalled_ms = event->now_ms;
        return 0;
    }
    if (!life->haste)
        life->haste = INTERRUPTED;
    if (++life->late_signals == 1)
        return event->is_copying || life->state == LIFE_FLUSHING ? LIFE_WARN_STILL_SAVING : 0;
    if (life->state == LIFE_FLUSHING)
        event->kind = LIFE_DONE;
    return 0;
}

/* Records what an event means besides a change of state, and returns the life_actions that it calls for. */
static unsigned take_event(struct life *life, struct life_event *event)
{
    unsigned actions = 0;

    switch (event->kind) {
    case LIFE_STOP:
        actions = life->stop_deadline_ms ? 0 : LIFE_ASK_TO_END;
        life->stop_deadline_ms = clock_earlier(life->stop_deadline_ms, event->now_ms + event->grace_ms);
        break;
    case LIFE_GUEST_EMPTY:
        life->limits.needs_flush = false;
        break;
    case LIFE_ABORT:
        life->was_aborted = true;
        break;
    case LIFE_CHANNEL_LOST:
        if (life->channel_failure || life->state >= LIFE_SETTLING)
            break;
        life->channel_failure = event->code;
        life->fatal_failure = life_is_ending(life) ? 0 : event->code;
        return LIFE_DROP_CHANNEL;
    case LIFE_SIGNAL:
        return take_signal(life, event);
    case LIFE_ACTIVITY:
        note_activity(life, event->now_ms);
        break;
    default:
        break;
    }
    return actions;
}

static void begin_ending(struct life *life, uint64_t now_ms)
{
    /* On a terminal, Ctrl-C reaches the command as input, so the keeper sees it only in the exit status. */
    if ((life->signalled_ms && now_ms < life->signalled_ms + LIFE_GRACE_MS) ||
        (life->has_outcome && life->outcome.exit_code == 128 + SIGINT))
        life->haste = INTERRUPTED;
    if (life->limits.needs_flush && !life->channel_failure)
        life->flush_deadline_ms = now_ms + LIFE_FLUSH_MAX_MS;
    else
        life->state = LIFE_FORWARDING;
}

static const char *find_haste(const struct life *life, uint64_t now_ms)
{
    if (life->channel_failure)
        return "the guest was lost";
    if (is_due(life->limits.timeout_deadline_ms, now_ms))
        return "--timeout ran out; raise it";
    if (is_due(life->ttl_deadline_ms, now_ms))
        return "--ttl ran out; raise it";
    return life->was_aborted || is_due(life->stop_deadline_ms, now_ms) ? "the sandbox was stopped" : NULL;
}

unsigned life_feed(struct life *life, struct life_event event)
{
    enum life_state from = life->state;

    if (event.kind == LIFE_TICK)
        take_tick(life, &event);

    unsigned actions = take_event(life, &event);
    enum life_state to = transitions[from][event.kind];
    if (to != LIFE_RUNNING)
        life->state = to;
    if (to == LIFE_FLUSHING)
        begin_ending(life, event.now_ms);
    if (to == LIFE_FORWARDING && life->limits.needs_flush)
        actions |= LIFE_WARN_UNFLUSHED;
    if (life_is_ending(life) && !life->haste)
        life->haste = find_haste(life, event.now_ms);
    return actions;
}
