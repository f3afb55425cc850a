/*
 * Copies of a distant guest's files: the workspace around each exec, and a pod's save. They take long, and one runs at
 * a time. Whoever needs one takes a ticket and goes on. The copy is started from the top of the loop, never from within
 * a turn, and each of its waits turns the loop on. So limits, signals and other commands are served meanwhile.
 */
#pragma once

#include "backend/keeper.h"

struct sandbox;

/* Zeroed, it waits for nothing. A copy serves all the tickets that were queued when it began. */
struct sync_ticket {
    enum {
        TICKET_NONE,
        TICKET_QUEUED,
        TICKET_CALLED,
        TICKET_SERVED
    } state;
    enum sync_moment moment;
};

/* Whether its holder has to wait: not if the guest's files are here, nor once it has been served. */
bool sync_queue_join(const struct sandbox *sandbox, struct sync_ticket *ticket, enum sync_moment moment);
/* Returns once no ticket is left that can be served. */
void sync_queue_run(struct sandbox *sandbox);
/* The last copy. Its failure becomes the sandbox's outcome. */
void sync_queue_end(struct sandbox *sandbox);
