#include "keeper/view_link.h"

#include "backend/view_server.h"
#include "base/clock.h"
#include "keeper/sandbox.h"

#include <sys/syscall.h>
#include <sys/wait.h>

/* How long the server may take over a request once the guest has been killed. */
#define END_MAX_MS 10000
#define HASTY_END_MAX_MS 3000
#define PING_INTERVAL_MS 500
/* A guest can make the server send notices, so only this many are read at a time. */
#define HEAR_MAX_MESSAGES 256

static bool is_open(const struct sandbox *sandbox)
{
    return sandbox->guest.view.fd >= 0;
}

static void close_link(struct sandbox *sandbox)
{
    struct view_link *link = &sandbox->view;

    view_server_kill(&sandbox->guest);
    if (link->phase == LINK_AWAITS_GUEST)
        fd_close(&link->guest_fd);
    message_free(&link->incoming);
    message_free(&link->outgoing);
    link->phase = LINK_CLOSED;
}

/* Overrules the command's own status, as the command may have failed, or lost mapped pages, for want of its files. */
static void lose_server(struct sandbox *sandbox, const char *how)
{
    struct error why;

    error_format(&why, 0, VIEW_HELPER ", which serves the shared files, %s, so the sandbox was ended; %s", how,
                 sandbox->spec->storage.is_named ? "start it again" : "run the command again");
    close_link(sandbox);
    loop_abandon(sandbox, &why);
}

static void begin_request(struct sandbox *sandbox)
{
    struct view_link *link = &sandbox->view;

    if (link->needs_update) {
        link->needs_update = false;
        link->outgoing.type = VIEW_UPDATE;
        view_server_put_settings(&link->outgoing.body, &sandbox->guest);
    } else if (link->needs_catch_up) {
        link->needs_catch_up = false;
        link->outgoing.type = VIEW_CATCH_UP;
    } else if (link->phase == LINK_FINISHING) {
        link->outgoing.type = VIEW_FINISH;
    } else {
        return;
    }
    link->awaited = link->outgoing.type;
    link->asked_ms = clock_now_ms();
    if (!link->needs_catch_up)
        link->sent_ticket = link->last_ticket;
}

static void send_request(struct sandbox *sandbox)
{
    struct view_link *link = &sandbox->view;

    if (is_open(sandbox) && !link->awaited)
        begin_request(sandbox);
    if (!link->outgoing.type)
        return;

    int r = link->outgoing.body.failed ? -ENOMEM : message_send_some(sandbox->guest.view.fd, &link->outgoing);
    if (r == -EAGAIN)
        return;
    message_free(&link->outgoing);
    link->outgoing = (struct message){ 0 };
    /* A server that has ended is no error here: its last message, still to be read, may say why. */
    if (r < 0 && r != -EPIPE && r != -ECONNRESET)
        lose_server(sandbox, "could not be reached");
}

static uint64_t ask(struct sandbox *sandbox, bool *need)
{
    if (!is_open(sandbox) || sandbox->view.phase == LINK_FINISHING)
        return 0;
    *need = true;
    sandbox->view.last_ticket++;
    send_request(sandbox);
    return sandbox->view.last_ticket;
}

uint64_t view_link_update(struct sandbox *sandbox)
{
    return ask(sandbox, &sandbox->view.needs_update);
}

uint64_t view_link_catch_up(struct sandbox *sandbox)
{
    return ask(sandbox, &sandbox->view.needs_catch_up);
}

int view_link_check(const struct sandbox *sandbox, uint64_t ticket, struct error *error)
{
    if (sandbox->view.served_ticket >= ticket)
        return 0;
    return is_open(sandbox) ? -EINPROGRESS : error_refuse(error, "%s", sandbox->life.outcome.why.message);
}

static void take_message(struct sandbox *sandbox, struct message *message)
{
    struct view_link *link = &sandbox->view;
    struct error why;

    if (message->type == VIEW_NOTICE || message->type == VIEW_WARNING) {
        clients_tell(sandbox, message->type == VIEW_NOTICE ? HUSHBOX_EVENT_NOTICE : HUSHBOX_EVENT_WARNING, "%s",
                     buf_string(&message->body));
    } else if (message->type == VIEW_DONE && link->awaited && !link->outgoing.type) {
        link->served_ticket = link->sent_ticket;
        if (link->awaited == VIEW_FINISH)
            close_link(sandbox);
        link->awaited = 0;
    } else if (message->type == HELPER_REFUSED) {
        helper_read_refusal(buf_span(&message->body), &why);
        close_link(sandbox);
        loop_abandon(sandbox, &why);
    } else {
        lose_server(sandbox, "sent nonsense");
    }
}

void view_link_hear(struct sandbox *sandbox)
{
    struct view_link *link = &sandbox->view;

    for (int i = 0; i < HEAR_MAX_MESSAGES && is_open(sandbox); i++) {
        int r = message_receive_some(sandbox->guest.view.fd, &link->incoming);

        if (r == -EAGAIN)
            return;

        AUTO_MESSAGE struct message message = link->incoming;
        link->incoming = (struct message){ 0 };
        if (r < 0)
            lose_server(sandbox, r == -ENOMEM ? "could not be heard" : "has died");
        else
            take_message(sandbox, &message);
    }
}

static bool has_ended(const struct process *process)
{
    siginfo_t status = { 0 };

    return waitid(P_PID, (id_t)process->pid, &status, WEXITED | WNOHANG | WNOWAIT) < 0 || status.si_pid;
}

void view_link_finish(struct sandbox *sandbox)
{
    struct view_link *link = &sandbox->view;

    if (!is_open(sandbox))
        return;
    link->phase = LINK_AWAITS_GUEST;
    link->guest = sandbox->backend->kill(&sandbox->guest);
    /* Without this descriptor, the guest's end is noticed at the next ping. */
    link->guest_fd = (int)syscall(SYS_pidfd_open, link->guest->pid, 0);
    link->next_ping_ms = clock_now_ms() + PING_INTERVAL_MS;
}

bool view_link_has_finished(const struct sandbox *sandbox)
{
    return !is_open(sandbox);
}

static uint64_t answer_deadline(const struct sandbox *sandbox)
{
    const struct view_link *link = &sandbox->view;

    if (!is_open(sandbox) || !link->awaited)
        return 0;
    if (link->phase == LINK_SERVING)
        return link->asked_ms + VIEW_ANSWER_MAX_MS;
    return link->asked_ms + (sandbox->life.haste ? HASTY_END_MAX_MS : END_MAX_MS);
}

static uint64_t deadline(const struct sandbox *sandbox)
{
    const struct view_link *link = &sandbox->view;

    return clock_earlier(answer_deadline(sandbox), link->phase == LINK_AWAITS_GUEST ? link->next_ping_ms : 0);
}

static void watch(struct sandbox *sandbox)
{
    struct view_link *link = &sandbox->view;

    link->slot = poller_add(&sandbox->poller, sandbox->guest.view.fd, link->outgoing.type ? POLLIN | POLLOUT : POLLIN);
    if (link->phase == LINK_AWAITS_GUEST)
        poller_add(&sandbox->poller, link->guest_fd, POLLIN);
}

static void attend(struct sandbox *sandbox)
{
    struct view_link *link = &sandbox->view;

    if (poller_ready(&sandbox->poller, link->slot) || clock_is_due(deadline(sandbox)))
        view_link_hear(sandbox);
    if (clock_is_due(answer_deadline(sandbox)))
        lose_server(sandbox, "stopped answering");
    if (link->phase == LINK_AWAITS_GUEST && has_ended(link->guest)) {
        fd_close(&link->guest_fd);
        link->phase = LINK_FINISHING;
    } else if (link->phase == LINK_AWAITS_GUEST && clock_is_due(link->next_ping_ms)) {
        link->next_ping_ms = clock_now_ms() + PING_INTERVAL_MS;
        link->needs_catch_up |= !link->awaited;
    }
    send_request(sandbox);
}

const struct loop_part view_part = {
    .until = LIFE_CLOSING, .watch = watch, .deadline = deadline, .attend = attend, .close = close_link
};
