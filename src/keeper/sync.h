/*
 * Copies of a remote guest's files: the workspace around each exec, and a pod's save. Each is a job, and one runs at a
 * time. Whoever needs a copy takes a ticket and goes on. A copy serves all the tickets for its moment that were queued
 * when it began, and the moments take turns, so that none can keep another waiting for ever.
 */
#pragma once

#include "backend/remote/sync_job.h"
#include "keeper/loop.h"

#include <sys/queue.h>

/* Zeroed, it waits for nothing. */
struct sync_ticket {
    LIST_ENTRY(sync_ticket) entry;
    enum {
        TICKET_NONE,
        TICKET_QUEUED,
        TICKET_CALLED,
        TICKET_SERVED, /* its holder finds the result in the `copy` below, in the same turn of the loop */
    } state;
    enum sync_moment moment;
    bool outlasts_guest; /* it is called even once the sandbox is ending */
};

/* Zeroed, it is empty. Its functions do no I/O. */
struct sync_queue {
    LIST_HEAD(, sync_ticket) tickets;
    size_t turn;
};

/* Returns whether the holder has to wait, which it does not once its ticket has been served. */
bool sync_queue_join(struct sync_queue *queue, struct sync_ticket *ticket, enum sync_moment moment);
void sync_queue_leave(struct sync_ticket *ticket);
/* Calls the tickets of the moment whose turn it is; false if there are none. */
bool sync_queue_call(struct sync_queue *queue, bool is_ending, enum sync_moment *out);
void sync_queue_serve(struct sync_queue *queue);

struct keeper_sync {
    struct sync_queue queue;
    bool is_busy;
    struct sync_job copy; /* the one that is being made, or was made last */
};

/* Comes before the parts that hold tickets, and before the upkeep. */
extern const struct loop_part sync_part;

/* As sync_queue_join(), but nobody waits for a guest whose files are on this machine. */
bool sync_join(struct sandbox *sandbox, struct sync_ticket *ticket, enum sync_moment moment);
/* Starts the next copy unless one is being made, and returns whether there is none. */
bool sync_is_idle(struct sandbox *sandbox);
/* Makes the last copy, and judges a lost channel. The failure of either becomes the sandbox's outcome. */
void sync_start_last(struct sandbox *sandbox);
