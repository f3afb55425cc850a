#include "keeper/sync.h"

#include "backend/remote/workspace_copy.h"
#include "base/clock.h"
#include "keeper/provision/provision.h"
#include "keeper/sandbox.h"

bool sync_queue_join(struct sync_queue *queue, struct sync_ticket *ticket, enum sync_moment moment)
{
    if (ticket->state == TICKET_NONE) {
        ticket->state = TICKET_QUEUED;
        ticket->moment = moment;
        LIST_INSERT_HEAD(&queue->tickets, ticket, entry);
    }
    return ticket->state != TICKET_SERVED;
}

void sync_queue_leave(struct sync_ticket *ticket)
{
    if (ticket->state != TICKET_NONE)
        LIST_REMOVE(ticket, entry);
    ticket->state = TICKET_NONE;
}

bool sync_queue_call(struct sync_queue *queue, bool is_ending, enum sync_moment *out)
{
    static const enum sync_moment turns[] = { SYNC_AFTER_COMMAND, SYNC_BEFORE_COMMAND, SYNC_FOR_SNAPSHOT };
    bool is_wanted = false;

    for (size_t i = 0; i < COUNT(turns) && !is_wanted; i++) {
        *out = turns[queue->turn++ % COUNT(turns)];
        for (struct sync_ticket *ticket = LIST_FIRST(&queue->tickets); ticket; ticket = LIST_NEXT(ticket, entry)) {
            if (ticket->state == TICKET_QUEUED && ticket->moment == *out && (!is_ending || ticket->outlasts_guest)) {
                ticket->state = TICKET_CALLED;
                is_wanted = true;
            }
        }
    }
    if (!is_wanted)
        queue->turn = 0;
    return is_wanted;
}

void sync_queue_serve(struct sync_queue *queue)
{
    for (struct sync_ticket *ticket = LIST_FIRST(&queue->tickets); ticket; ticket = LIST_NEXT(ticket, entry))
        if (ticket->state == TICKET_CALLED)
            ticket->state = TICKET_SERVED;
}

bool sync_join(struct sandbox *sandbox, struct sync_ticket *ticket, enum sync_moment moment)
{
    return sandbox->guest.copies && sync_queue_join(&sandbox->sync.queue, ticket, moment);
}

static void start_copy(struct sandbox *sandbox, enum sync_moment moment, bool explains_loss)
{
    sandbox->sync.is_busy = true;
    sandbox->sync.copy = (struct sync_job){ &sandbox->guest, sandbox->backend, moment, explains_loss };
    sync_job_start(&sandbox->sync.copy);
}

bool sync_is_idle(struct sandbox *sandbox)
{
    enum sync_moment moment;

    if (!sandbox->sync.is_busy && sync_queue_call(&sandbox->sync.queue, life_is_ending(&sandbox->life), &moment))
        start_copy(sandbox, moment, false);
    return !sandbox->sync.is_busy;
}

void sync_start_last(struct sandbox *sandbox)
{
    int code = sandbox->life.fatal_failure;
    bool explains_loss = (code == -EPIPE || code == -ETIMEDOUT) && sandbox->backend->explain_loss;
    struct error explanation;

    if (sandbox->guest.copies && sandbox->guest.copies->remote) {
        start_copy(sandbox, SYNC_AT_END, explains_loss);
        return;
    }
    if (!explains_loss || !sandbox->backend->explain_loss(&sandbox->guest, &explanation))
        explanation.message[0] = '\0';
    if (code)
        guest_link_judge_loss(sandbox, &explanation);
    if (sandbox->guest.copies)
        start_copy(sandbox, SYNC_AT_END, false);
}

static void take_last_copy(struct sandbox *sandbox, const struct sync_job *copy)
{
    if (sandbox->life.fatal_failure && sandbox->guest.copies->remote)
        guest_link_judge_loss(sandbox, &copy->explanation);
    /* A failed copy overrules the command's own status, which would hide that the command's work is lost. */
    if (copy->result < 0 && sandbox->presence.is_lost)
        clients_warn(sandbox, "%s", copy->error.message);
    else if (copy->result < 0)
        loop_abandon(sandbox, &copy->error);
}

static void give_git_lists(struct sandbox *sandbox, struct sync_job *copy)
{
    strv_free(&sandbox->commands.environment);
    copy->result = provision_guest(&sandbox->guest, &sandbox->channel, &sandbox->commands.environment);
    if (copy->result < 0) {
        error_set(&copy->error, copy->result, "prepare the guest");
        loop_abandon(sandbox, &copy->error);
    }
}

static void watch(struct sandbox *sandbox)
{
    if (sync_is_idle(sandbox))
        return;
    if (life_is_forced(&sandbox->life))
        job_cancel(&sandbox->sync.copy.job);
    job_watch(&sandbox->sync.copy.job, &sandbox->poller);
}

/* A copy that needed no job is due at once. */
static uint64_t deadline(const struct sandbox *sandbox)
{
    return sandbox->sync.is_busy && !job_is_running(&sandbox->sync.copy.job) ? clock_now_ms() : 0;
}

static void attend(struct sandbox *sandbox)
{
    struct sync_job *copy = &sandbox->sync.copy;

    /* The job is polled directly, not through its slot, so that a copy can also end after the poller has failed. */
    if (!sandbox->sync.is_busy || (job_is_running(&copy->job) && fd_poll(copy->job.child.fd, POLLIN, 0) <= 0))
        return;
    if (job_is_running(&copy->job))
        sync_job_finish(copy);
    if (copy->has_new_git_lists)
        give_git_lists(sandbox, copy);
    sandbox->sync.is_busy = false;
    sync_queue_serve(&sandbox->sync.queue);
    guest_link_catch_up(sandbox);
    if (copy->moment == SYNC_AT_END)
        take_last_copy(sandbox, copy);
}

const struct loop_part sync_part = { .until = LIFE_CLOSING, .watch = watch, .deadline = deadline, .attend = attend };
