/*
 * A sandbox's life, as a state machine with no I/O and no clock. The loop (keeper/loop.h) feeds it events, and does
 * what its states and its answers call for. The state only ever moves down this picture, in which each arrow without a
 * label is LIFE_DONE: what the state waits for has come.
 *
 *   RUNNING ---------------------.
 *     | stop, --ttl, --idle      | the main command has ended
 *   STOPPING                     |     every process has been asked to end, and has a grace
 *     | the main command has     |
 *     | ended, or all have       |
 *   DRAINING <-------------------'     the last output comes
 *     |
 *     |  CUT_OFF                       from any state above: an abort, the end of the grace, a lost channel
 *     |   |
 *   FLUSHING                           a VM writes out its caches; any other guest passes straight through
 *     | it is empty or lost, its time is up, or a second signal has come
 *   FORWARDING                         the gateway gets what the guest sent through its tunnel
 *     |
 *   SETTLING                           the channel is let go; copies that commands wait for are made
 *     |
 *   SAVING                             a remote guest's files come back; the file view serves until the guest is gone
 *     |
 *   CLOSING                            the guest is destroyed; the gateway finishes uploads
 *     |
 *   LOGGING                            the last output goes to the log
 *     |
 *   RECORDING                          --learn and --status-file are written
 *     |
 *   DELIVERING                         the store is let go; clients get the outcome and the last output
 *     |
 *   ENDED
 */
#pragma once

#include "base/error.h"
#include "hushbox.h"

#include <stdbool.h>
#include <stdint.h>

/* Between SIGTERM and SIGKILL, when --timeout, --ttl or --idle runs out. */
#define LIFE_GRACE_MS 2000
#define LIFE_FLUSH_MAX_MS 30000

enum life_state {
    LIFE_RUNNING,
    LIFE_STOPPING,
    LIFE_DRAINING,
    LIFE_CUT_OFF,
    LIFE_FLUSHING,
    LIFE_FORWARDING,
    LIFE_SETTLING,
    LIFE_SAVING,
    LIFE_CLOSING,
    LIFE_LOGGING,
    LIFE_RECORDING,
    LIFE_DELIVERING,
    LIFE_ENDED,
};

enum life_event_kind {
    LIFE_STOP,
    LIFE_MAIN_ENDED,
    LIFE_GUEST_EMPTY, /* no process is left, and no write is still in a cache */
    LIFE_ABORT,       /* the sandbox is to end now, without waiting for more output */
    LIFE_CHANNEL_LOST,
    LIFE_DONE,
    LIFE_SIGNAL,   /* from the owner, and meant to end the sandbox */
    LIFE_ACTIVITY, /* the sandbox was used, which puts off --idle */
    LIFE_TICK,     /* time has passed */
    LIFE_EVENT_COUNT,
};

struct life_event {
    enum life_event_kind kind;
    uint64_t now_ms;
    uint64_t grace_ms; /* of LIFE_STOP */
    int code;          /* of LIFE_CHANNEL_LOST: a negative errno */
    bool is_in_use;    /* at LIFE_TICK: --idle cannot run out now */
    bool is_copying;   /* at LIFE_SIGNAL: a copy of the guest's files is under way */
};

enum life_action {
    LIFE_ASK_TO_END = 1 << 0,
    LIFE_DROP_CHANNEL = 1 << 1,
    LIFE_WARN_UNFLUSHED = 1 << 2,
    LIFE_WARN_STILL_SAVING = 1 << 3,
};

struct outcome {
    enum hushbox_reason reason;
    int exit_code;
    struct error why; /* may be empty */
};

/* Each time is 0 for none. */
struct life_limits {
    uint64_t ttl_ms, idle_ms;
    const char *ttl_text, *idle_text; /* as the user wrote them; borrowed */
    uint64_t timeout_deadline_ms;     /* of the main command */
    bool needs_flush;                 /* the guest caches writes that are to last */
};

/* A zeroed struct life is running with no limits. Only life.c writes to the fields. */
struct life {
    enum life_state state;
    struct life_limits limits;
    uint64_t ttl_deadline_ms, idle_deadline_ms, stop_deadline_ms, flush_deadline_ms;
    uint64_t signalled_ms; /* the last LIFE_SIGNAL before the ending */
    unsigned late_signals; /* the number of LIFE_SIGNALs since the ending began */
    int channel_failure;   /* the negative errno with which the channel was lost; or 0 */
    int fatal_failure;     /* `channel_failure`, if that loss began the ending; or 0 */
    bool was_aborted;
    const char *haste; /* why the ending no longer waits for uploads and readers, as a clause; or NULL */
    bool has_outcome;
    struct outcome outcome;
};

void life_start(struct life *life, const struct life_limits *limits, uint64_t now_ms);
/* Returns the life_actions that are called for. */
unsigned life_feed(struct life *life, struct life_event event);
/* When the next LIFE_TICK is due; or 0. */
uint64_t life_deadline(const struct life *life);

/* life_conclude() keeps the first outcome. life_overrule() replaces it, for a failure that must not stay hidden. */
void life_conclude(struct life *life, const struct outcome *outcome);
void life_overrule(struct life *life, const struct outcome *outcome);

/* Whether the state is LIFE_FLUSHING or a later one. */
bool life_is_ending(const struct life *life);
/* Whether the owner has signalled twice during the ending, so that even the guest's files are no longer waited for. */
bool life_is_forced(const struct life *life);
