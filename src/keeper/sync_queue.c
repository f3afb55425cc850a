#include "keeper/sync_queue.h"

#include "keeper/sandbox.h"

bool sync_queue_join(const struct sandbox *sandbox, struct sync_ticket *ticket, enum sync_moment moment)
{
    if (!sandbox->backend->sync || ticket->state == TICKET_SERVED)
        return false;
    *ticket = (struct sync_ticket){ TICKET_QUEUED, moment };
    return true;
}

static bool call(struct sync_ticket *ticket, enum sync_moment moment)
{
    if (ticket->state == TICKET_QUEUED && ticket->moment == moment)
        ticket->state = TICKET_CALLED;
    return ticket->state == TICKET_CALLED;
}

static bool serve(struct sync_ticket *ticket)
{
    if (ticket->state != TICKET_CALLED)
        return false;
    ticket->state = TICKET_SERVED;
    return true;
}

static int copy(struct sandbox *sandbox, enum sync_moment moment, struct error *error)
{
    sandbox->is_syncing = true;

    int r = sandbox->backend->sync(&sandbox->guest, moment, error);
    sandbox->is_syncing = false;
    return r;
}

static bool run_one(struct sandbox *sandbox, enum sync_moment moment)
{
    struct error error = { "" };
    bool is_wanted = false;

    for (struct command *command = LIST_FIRST(&sandbox->commands); command; command = LIST_NEXT(command, entry))
        is_wanted |= call(&command->ticket, moment);
    for (struct client *client = LIST_FIRST(&sandbox->clients); client; client = LIST_NEXT(client, entry))
        is_wanted |= !sandbox->ending.has_begun && call(&client->ticket, moment);
    if (!is_wanted)
        return false;

    int r = copy(sandbox, moment, &error);
    for (struct command *command = LIST_FIRST(&sandbox->commands); command; command = LIST_NEXT(command, entry))
        if (serve(&command->ticket))
            command_take_sync(sandbox, command, r < 0 ? &error : NULL);
    for (struct client *client = LIST_FIRST(&sandbox->clients), *next; client; client = next) {
        next = LIST_NEXT(client, entry);
        if (serve(&client->ticket))
            client_take_sync(sandbox, client, r, &error);
    }
    return true;
}

void sync_queue_run(struct sandbox *sandbox)
{
    /* In rounds, so that no kind can keep another waiting for ever. */
    for (bool has_run = sandbox->backend->sync; has_run;) {
        has_run = run_one(sandbox, SYNC_AFTER_COMMAND);
        has_run |= run_one(sandbox, SYNC_BEFORE_COMMAND);
        has_run |= run_one(sandbox, SYNC_FOR_SNAPSHOT);
    }
}

void sync_queue_end(struct sandbox *sandbox)
{
    struct error why;

    if (!sandbox->backend->sync || copy(sandbox, SYNC_AT_END, &why) == 0)
        return;
    /* The command's own status would hide that its work is lost. */
    if (sandbox->presence.is_lost)
        clients_tell(sandbox, HUSHBOX_EVENT_WARNING, "%s", why.message);
    else
        sandbox_abandon(sandbox, &why);
}
