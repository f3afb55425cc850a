/*
 * Copies of a guest's files: the workspace around each exec, and a pod's save. Each is a job, and one runs at a
 * time. Whoever needs a copy takes a ticket and goes on. A copy serves all the tickets for its moment that were queued
 * when it began, and the moments take turns, so that none can keep another waiting for ever.
 */
#pragma once

#include "backend/remote/sync_job.h"
#include "keeper/loop.h"

#include <sys/queue.h>

/* A place in the queue for a copy. A zeroed ticket waits for nothing. */
struct sync_ticket {
    LIST_ENTRY(sync_ticket) entry;
    enum {
        TICKET_NONE,
        TICKET_QUEUED,
        TICKET_CALLED,
        TICKET_SERVED, /* the result is in keeper_sync's `copy`, until the loop's next turn */
    } state;
    enum sync_moment moment;
    bool outlasts_guest; /* the copy is made even once the sandbox is ending */
};

/* A zeroed queue is empty. The queue's functions do no I/O. */
struct sync_queue {
    LIST_HEAD(, sync_ticket) tickets;
    size_t turn;
};

/* Queues the ticket unless it is queued already. Returns false once the ticket has been served. */
bool sync_queue_join(struct sync_queue *queue, struct sync_ticket *ticket, enum sync_moment moment);
void sync_queue_leave(struct sync_ticket *ticket);
/* Picks the next moment that has queued tickets, and marks them TICKET_CALLED. Returns false if there are none. */
bool sync_queue_call(struct sync_queue *queue, bool is_ending, enum sync_moment *out);
void sync_queue_serve(struct sync_queue *queue);

struct keeper_sync {
    struct sync_queue queue;
    bool is_busy;
    struct sync_job copy; /* the copy that is being made, or was made last */
};

/* Must come before the parts that hold tickets, and before upkeep_part. */
extern const struct loop_part sync_part;

/* As sync_queue_join(), but nobody waits for a guest that has no copies. */
bool sync_join(struct sandbox *sandbox, struct sync_ticket *ticket, enum sync_moment moment);
/* Starts the next queued copy unless one is under way. Returns true if no copy is under way after that. */
bool sync_is_idle(struct sandbox *sandbox);
/* Starts the last copy, and explains a lost channel. A failed copy or a lost channel becomes the sandbox's outcome. */
void sync_start_last(struct sandbox *sandbox);
