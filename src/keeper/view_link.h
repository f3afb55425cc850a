/*
 * The keeper's side of the file view's server, once that runs. One request is on its way at a time, and serves all who
 * had asked when it was sent. Whoever asks gets a ticket, and goes on.
 *
 * A process that waits for the server cannot be killed, and a killed one writes out what it had mapped. So at the end
 * the server outlasts the guest, unless it stops answering.
 */
#pragma once

#include "base/poller.h"
#include "keeper/loop.h"
#include "proto/message.h"

/* A zeroed link has nothing to do. */
struct view_link {
    enum {
        LINK_SERVING,
        LINK_AWAITS_GUEST, /* the guest has been killed, and the server is pinged until the guest has gone */
        LINK_FINISHING,
        LINK_CLOSED,
    } phase;
    struct message incoming, outgoing;
    bool needs_update, needs_catch_up;
    uint64_t last_ticket, sent_ticket, served_ticket;
    uint32_t awaited; /* the type of the request that has yet to be answered; or 0 */
    uint64_t asked_ms, next_ping_ms;
    const struct process *guest;
    int guest_fd; /* in LINK_AWAITS_GUEST: readable once `guest` has ended; or -1 */
    poller_slot slot;
};

extern const struct loop_part view_part;

/* Has the server take the guest's rules and values as they are now. Returns a ticket. */
uint64_t view_link_update(struct sandbox *sandbox);
/* Has the guest see all that the host has done so far. Returns a ticket. */
uint64_t view_link_catch_up(struct sandbox *sandbox);
/* Returns 0 if the ticket has been served, -EINPROGRESS if not yet, or an error if it never will be. */
int view_link_check(const struct sandbox *sandbox, uint64_t ticket, struct error *error);
/* Passes on what the server has said so far, as its notices must come before a command's end. */
void view_link_hear(struct sandbox *sandbox);
/* Kills the guest, and has the server finish once the guest has gone. */
void view_link_finish(struct sandbox *sandbox);
bool view_link_has_finished(const struct sandbox *sandbox);
