#include "keeper/clients.h"

#include "backend/spec_rules.h"
#include "base/clock.h"
#include "keeper/cp_job.h"
#include "keeper/update.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#define MAX_CLIENTS 1024
#define MAX_UNSENT_NOTES 4096

/* A client makes one request, and its state is what the answer waits for. It may follow a command in any state. */
enum client_state {
    CLIENT_ASKING,       /* the request has not fully arrived */
    CLIENT_AWAITS_START, /* until the sandbox has started */
    CLIENT_AWAITS_SYNC,  /* until files are copied; then `request` is served again */
    CLIENT_AWAITS_VIEW,  /* until the file view has caught up; likewise */
    CLIENT_AWAITS_UPDATE,
    CLIENT_AWAITS_CP,
    CLIENT_AWAITS_END,
    CLIENT_PUT_OFF, /* the request needs a stopped sandbox, so it is refused only once the sandbox has stopped */
    CLIENT_SERVED,
};

struct unsent_event {
    enum hushbox_event_kind kind;
    struct outcome outcome;
};

struct keeper_client {
    LIST_ENTRY(keeper_client) entry;
    enum client_state state;
    int fd;
    poller_slot slot;
    struct message request, incoming;
    struct keeper_command *command; /* the command that the client follows, or NULL */
    uint32_t ended_id;              /* an ended command whose descendants are to die with the client; or 0 */
    struct sync_ticket ticket;
    struct job cp;
    uint64_t update_number; /* for network_check_update() */
    uint64_t view_ticket;   /* for view_link_check(); or 0 */
    struct buf unsent;      /* struct unsent_event records, queued for an owner that is not reading */
};

static const struct error stopping = { "the sandbox is stopping; start it again" };

/* Takes over `*fd`, unless it fails. */
static struct keeper_client *add_client(struct sandbox *sandbox, int *fd)
{
    struct keeper_client *client = calloc(1, sizeof(*client));

    if (!client)
        return NULL;
    client->fd = fd_take(fd);
    client->cp.child = (struct helper)HELPER_INIT("the copy");
    LIST_INSERT_HEAD(&sandbox->clients.all, client, entry);
    sandbox->clients.count++;
    return client;
}

static void drop_client(struct sandbox *sandbox, struct keeper_client *client)
{
    if (client->command)
        command_lose_client(sandbox, client->command);
    if (client == sandbox->clients.owner) {
        uint32_t main_id = sandbox->commands.main_id;

        if (main_id)
            life_conclude(&sandbox->life, &(struct outcome){ HUSHBOX_REASON_SIGNAL, 128 + SIGKILL });
        /* The owner waits for the keeper to exit, and may leave the command's output streams open and unread. */
        if (main_id && (sandbox->launch.flags & LAUNCH_STREAMS)) {
            channel_drop_stream(&sandbox->channel, main_id + STDOUT_FILENO);
            channel_drop_stream(&sandbox->channel, main_id + STDERR_FILENO);
        }
        sandbox->clients.owner = NULL;
        loop_feed(sandbox, (struct life_event){ LIFE_ABORT });
    }
    fd_close(&client->fd);
    message_free(&client->incoming);
    message_free(&client->request);
    buf_free(&client->unsent);
    sync_queue_leave(&client->ticket);
    job_kill(&client->cp);
    LIST_REMOVE(client, entry);
    sandbox->clients.count--;
    free(client);
}

static void stop_listening(struct sandbox *sandbox)
{
    fd_close(&sandbox->clients.listener_fd);
}

void clients_free(struct sandbox *sandbox)
{
    stop_listening(sandbox);
    for (struct keeper_client *client = LIST_FIRST(&sandbox->clients.all), *next; client; client = next) {
        next = LIST_NEXT(client, entry);
        drop_client(sandbox, client);
    }
}

int clients_add_owner(struct sandbox *sandbox, int fd, struct error *error)
{
    AUTO_CLOSE int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);

    if (copy < 0 || !(sandbox->clients.owner = add_client(sandbox, &copy)))
        return error_set(error, -errno, "start the keeper");
    sandbox->clients.owner->state = CLIENT_AWAITS_START;
    return 0;
}

int clients_listen(struct sandbox *sandbox, struct error *error)
{
    struct sockaddr_un at = { .sun_family = AF_UNIX };

    if (!sandbox->spec->storage.is_named)
        return 0;
    stop_listening(sandbox);
    /* The store's own path may be too long for a socket. */
    snprintf(at.sun_path, sizeof(at.sun_path), "/proc/self/fd/%d/" CONTROL_SOCKET, sandbox->records.folder_fd);
    unlinkat(sandbox->records.folder_fd, CONTROL_SOCKET, 0);
    sandbox->clients.listener_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (sandbox->clients.listener_fd < 0 ||
        bind(sandbox->clients.listener_fd, (struct sockaddr *)&at, sizeof(at)) < 0 ||
        listen(sandbox->clients.listener_fd, SOMAXCONN) < 0)
        return error_set(error, -errno, "listen in the sandbox's folder");
    return 0;
}

static int send_event(const struct keeper_client *client, enum hushbox_event_kind kind, const struct outcome *outcome)
{
    return control_event_send(
        client->fd, &(struct hushbox_event){ kind, outcome->why.message, outcome->exit_code, outcome->reason });
}

static void send_unsent(struct keeper_client *client, bool may_wait)
{
    struct unsent_event event;

    while (buf_len(&client->unsent) && (may_wait || fd_poll(client->fd, POLLOUT, 0) > 0)) {
        memcpy(&event, buf_span(&client->unsent).data, sizeof(event));
        buf_consume(&client->unsent, sizeof(event));
        send_event(client, event.kind, &event.outcome);
    }
}

/* Notes to the owner, whose socket blocks, are queued: a suspended owner must not keep the keeper from its limits. */
static void send_note(const struct sandbox *sandbox, struct keeper_client *client, const struct unsent_event *note)
{
    if (client != sandbox->clients.owner || client->state != CLIENT_AWAITS_END) {
        send_event(client, note->kind, &note->outcome);
        return;
    }
    if (buf_len(&client->unsent) < MAX_UNSENT_NOTES * sizeof(*note))
        buf_add(&client->unsent, span_make(note, sizeof(*note)));
    if (client->unsent.failed) {
        send_unsent(client, true);
        buf_free(&client->unsent);
        send_event(client, note->kind, &note->outcome);
    }
    send_unsent(client, false);
}

void client_follow(struct keeper_client *client, struct keeper_command *command)
{
    client->command = command;
}

void client_tell_stopped(const struct sandbox *sandbox, struct keeper_client *client)
{
    send_note(sandbox, client, &(struct unsent_event){ HUSHBOX_EVENT_STOPPED });
}

/* A dying caller's streams close before its connection does, which can end the command first. */
void client_tell_outcome(struct sandbox *sandbox, struct keeper_client *client, const struct outcome *outcome,
                         uint32_t id)
{
    client->command = NULL;
    client->ended_id = id;
    if (send_event(client, HUSHBOX_EVENT_ENDED, outcome) < 0 && id)
        command_kill(sandbox, id);
}

void client_send_text(const struct keeper_client *client, struct span text)
{
    message_send(client->fd, CONTROL_TEXT, text, NULL, 0);
}

static bool hears_notes(const struct sandbox *sandbox, const struct keeper_client *client)
{
    if (client->command || client->state == CLIENT_AWAITS_START || client->state == CLIENT_AWAITS_UPDATE)
        return true;
    return client->state == CLIENT_AWAITS_END &&
           (sandbox->life.state >= LIFE_CUT_OFF || client == sandbox->clients.owner);
}

void clients_tell(struct sandbox *sandbox, enum hushbox_event_kind kind, const char *format, ...)
{
    struct unsent_event note = { kind };
    char text[ERROR_MAX_BYTES];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    error_format(&note.outcome.why, 0, "%s", text);
    records_event(sandbox, kind == HUSHBOX_EVENT_WARNING ? "warning" : "notice", "%s", text);
    for (struct keeper_client *client = LIST_FIRST(&sandbox->clients.all); client; client = LIST_NEXT(client, entry))
        if (hears_notes(sandbox, client))
            send_note(sandbox, client, &note);
}

void clients_tell_guests_notes(struct sandbox *sandbox)
{
    struct guest *guest = &sandbox->guest;

    for (size_t i = 0; i < guest->notices.count; i++)
        clients_tell(sandbox, HUSHBOX_EVENT_NOTICE, "%s", guest->notices.items[i]);
    for (size_t i = 0; i < guest->warnings.count; i++)
        clients_warn(sandbox, "%s", guest->warnings.items[i]);
    strv_free(&guest->notices);
    strv_free(&guest->warnings);
}

void clients_tell_started(struct sandbox *sandbox)
{
    struct keeper_client *owner = sandbox->clients.owner;
    struct error why;

    /* If the owner has hung up, the start is not confirmed: dropping that client will end the sandbox. */
    if (!owner || owner->state != CLIENT_AWAITS_START ||
        (sandbox->records.running_fd >= 0 && fd_poll(owner->fd, POLLRDHUP, 0) > 0))
        return;
    if (records_confirm_start(sandbox, &why) < 0) {
        loop_abandon(sandbox, &why);
        return;
    }
    message_send(owner->fd, CONTROL_DONE, SPAN(""), NULL, 0);
    owner->state = sandbox->launch.flags & (LAUNCH_STREAMS | LAUNCH_RELAY) ? CLIENT_AWAITS_END : CLIENT_SERVED;
    /* An owner takes a closed connection to mean that the sandbox is gone, so only a detached start closes it early. */
    if (sandbox->launch.flags & LAUNCH_DETACHED) {
        sandbox->clients.owner = NULL;
        close(PROCESS_CONTROL_FD);
    }
}

void clients_tell_ended(struct sandbox *sandbox)
{
    static const struct error early = { "the sandbox ended before it had started" };
    const struct outcome *outcome = &sandbox->life.outcome;

    for (struct keeper_client *client = LIST_FIRST(&sandbox->clients.all); client; client = LIST_NEXT(client, entry)) {
        if (client->state == CLIENT_AWAITS_START)
            helper_refuse(client->fd, -EINVAL, outcome->why.message[0] ? &outcome->why : &early);
        else if (client->state == CLIENT_PUT_OFF || client->state == CLIENT_AWAITS_CP ||
                 client->state == CLIENT_AWAITS_SYNC || client->state == CLIENT_AWAITS_VIEW)
            helper_refuse(client->fd, -ESRCH, &stopping);
        else if (client->state == CLIENT_AWAITS_END && client != sandbox->clients.owner)
            send_event(client, HUSHBOX_EVENT_ENDED, outcome);
    }
    /* The owner is told last, because writing to it may block. No limit is left to enforce by now. */
    if (sandbox->clients.owner && sandbox->clients.owner->state == CLIENT_AWAITS_END) {
        send_unsent(sandbox->clients.owner, true);
        send_event(sandbox->clients.owner, HUSHBOX_EVENT_ENDED, outcome);
    }
}

static bool awaits_sync(struct sandbox *sandbox, struct keeper_client *client, enum sync_moment moment)
{
    if (sync_join(sandbox, &client->ticket, moment))
        client->state = CLIENT_AWAITS_SYNC;
    return client->state == CLIENT_AWAITS_SYNC;
}

/* Has the file view hide the command's --status-file, and show what the host has done, before the command starts. */
static int prepare_view(struct sandbox *sandbox, struct keeper_client *client, const struct spec *options,
                        struct error *error)
{
    int r = spec_rules_add_exec(&sandbox->guest, options);

    if (r < 0)
        return error_memory(error);
    if (r > 0)
        view_link_update(sandbox);
    if ((client->view_ticket = view_link_catch_up(sandbox)))
        client->state = CLIENT_AWAITS_VIEW;
    return 0;
}

static int serve_exec(struct sandbox *sandbox, struct keeper_client *client, struct message *request,
                      struct reader *body, struct error *error)
{
    AUTO_SPEC struct spec options = { 0 };
    struct control_launch launch;
    int r;

    if ((r = control_exec_get(request, body, &options, &launch, error)) < 0)
        return r;
    if (!client->view_ticket &&
        ((r = prepare_view(sandbox, client, &options, error)) < 0 || client->state == CLIENT_AWAITS_VIEW))
        return r;
    if (!(launch.flags & LAUNCH_BUILTIN) && awaits_sync(sandbox, client, SYNC_BEFORE_COMMAND))
        return 0;
    if ((r = commands_start(sandbox, &options, &launch, client, error)) < 0)
        return r;
    message_send(client->fd, CONTROL_DONE, SPAN(""), NULL, 0);
    for (size_t i = 0; i < options.warnings.count; i++)
        clients_warn(sandbox, "%s", options.warnings.items[i]);
    /* The guest may have read a file that only now turns out to be an --env-file. */
    for (size_t i = 0; i < options.stand_in_count && options.warnings.count; i++)
        if (sandbox->backend->shows(&sandbox->guest, options.stand_ins[i].path))
            clients_warn(sandbox,
                         "%s has been in the guest's reach since the start; to mask it, stop the sandbox and give "
                         "that --env-file to 'hushbox start'",
                         options.stand_ins[i].path);
    return 0;
}

/* An update is answered once the gateway and the file view have taken it. */
static int serve_update(struct sandbox *sandbox, struct keeper_client *client, struct reader *body, struct error *error)
{
    if (sandbox->network.loss)
        return network_check_update(sandbox, UINT64_MAX, error);
    client->state = CLIENT_AWAITS_UPDATE;

    int r = update_take(sandbox, body, error);
    client->update_number = sandbox->network.updates_sent;
    client->view_ticket = sandbox->view.last_ticket;
    return r;
}

static int answer_update(const struct sandbox *sandbox, struct keeper_client *client)
{
    struct error error;
    int r = network_check_update(sandbox, client->update_number, &error);

    if (r == 0)
        r = view_link_check(sandbox, client->view_ticket, &error);
    if (r == -EINPROGRESS)
        return 0;
    client->state = CLIENT_SERVED;
    if (r < 0)
        helper_refuse(client->fd, r, &error);
    else
        message_send(client->fd, CONTROL_DONE, SPAN(""), NULL, 0);
    return r;
}

static int answer_cp(struct keeper_client *client)
{
    AUTO_MESSAGE struct message answer = { 0 };
    struct error error;
    int r = job_finish(&client->cp, &answer, &error);

    client->state = CLIENT_SERVED;
    if (r < 0)
        helper_refuse(client->fd, r, &error);
    else
        message_send(client->fd, CONTROL_DONE, buf_span(&answer.body), NULL, 0);
    return r;
}

/* Leaves the client in the state that says what it waits for. */
static int serve(struct sandbox *sandbox, struct keeper_client *client, struct message *request, struct error *error)
{
    struct reader body;
    int r = helper_open_request(request, &body, error);

    /* Stop and wait must work across versions, or an upgrade would leave a sandbox that cannot be stopped. */
    if (request->type == CONTROL_STOP || request->type == CONTROL_WAIT) {
        client->state = CLIENT_AWAITS_END;
        if (request->type == CONTROL_STOP) {
            struct control_stop stop = control_stop_get(&body);

            loop_feed(sandbox, (struct life_event){ LIFE_STOP, .grace_ms = stop.grace_ms });
            sandbox->guest.is_fleeting |= stop.removes;
            sandbox->held.line.is_removed |= stop.removes;
        }
        return 0;
    }
    if (r < 0)
        return r;
    if (request->type == CONTROL_EXEC && sandbox->life.state != LIFE_RUNNING)
        return error_report(error, -ESRCH, "%s", stopping.message);
    /* Updates are still served while the gateway runs, so that a revocation always reaches it. */
    if (sandbox->life.state >= LIFE_CUT_OFF &&
        (request->type != CONTROL_UPDATE || sandbox->life.was_aborted || sandbox->network.gateway.fd < 0)) {
        client->state = CLIENT_PUT_OFF;
        return 0;
    }
    if ((sandbox->launch.flags & LAUNCH_RELAY) && request->type != CONTROL_FOLDER && request->type != CONTROL_SAVE)
        return error_report(error, -ESRCH, "the sandbox was started with --host from another machine; use it there");
    switch (request->type) {
    case CONTROL_EXEC:
        return serve_exec(sandbox, client, request, &body, error);
    case CONTROL_UPDATE:
        return serve_update(sandbox, client, &body, error);
    case CONTROL_CP:
        client->state = CLIENT_AWAITS_CP;
        return cp_job_start(&client->cp, &sandbox->guest, request, &body, error);
    case CONTROL_FOLDER:
        if (awaits_sync(sandbox, client, SYNC_AFTER_COMMAND))
            return 0;
        r = message_send(client->fd, CONTROL_DONE, SPAN(""), &sandbox->guest.data_fd, 1);
        return r < 0 ? error_set(error, r, "pass on the sandbox's folder") : 0;
    case CONTROL_SAVE:
        if (awaits_sync(sandbox, client, SYNC_FOR_SNAPSHOT))
            return 0;
        return message_send(client->fd, CONTROL_DONE, SPAN(""), NULL, 0);
    default:
        return error_set(error, -EPROTO, "read the request");
    }
}

static int serve_request(struct sandbox *sandbox, struct keeper_client *client)
{
    struct error error = { "" };

    client->state = CLIENT_SERVED;

    int r = serve(sandbox, client, &client->request, &error);
    if (client->state != CLIENT_AWAITS_SYNC && client->state != CLIENT_AWAITS_VIEW && client->state != CLIENT_PUT_OFF)
        message_free(&client->request);
    if (r < 0)
        helper_refuse(client->fd, r, &error);
    return r;
}

static int take_sync(struct sandbox *sandbox, struct keeper_client *client)
{
    const struct sync_job *copy = &sandbox->sync.copy;

    if (copy->result == 0)
        return serve_request(sandbox, client);
    helper_refuse(client->fd, copy->result, &copy->error);
    return copy->result;
}

static int take_view(struct sandbox *sandbox, struct keeper_client *client)
{
    struct error error;
    int r = view_link_check(sandbox, client->view_ticket, &error);

    if (r == 0)
        return serve_request(sandbox, client);
    if (r != -EINPROGRESS)
        helper_refuse(client->fd, r, &error);
    return r == -EINPROGRESS ? 0 : r;
}

static void take_signal(struct sandbox *sandbox, const struct keeper_client *client, int number)
{
    bool is_fatal = number == SIGHUP || number == SIGINT || number == SIGQUIT || number == SIGTERM || number == SIGKILL;

    if (is_fatal && client == sandbox->clients.owner)
        loop_feed(sandbox, (struct life_event){ LIFE_SIGNAL });
    if (client->command)
        command_send_signal(sandbox, client->command, number, is_fatal);
    else if (client->ended_id && number == SIGKILL)
        command_kill(sandbox, client->ended_id);
}

/* The kernel resets a connection that is closed with bytes unread. A caller that hangs up in order reads them all. */
static bool has_died_unread(const struct keeper_client *client)
{
    return recv(client->fd, &(char){ 0 }, 1, MSG_PEEK | MSG_DONTWAIT) < 0 && errno == ECONNRESET;
}

static int hear_client(struct sandbox *sandbox, struct keeper_client *client)
{
    struct message *message = client->state == CLIENT_ASKING ? &client->request : &client->incoming;
    struct error error;
    uint32_t number;

    if (client->ended_id && has_died_unread(client)) {
        command_kill(sandbox, client->ended_id);
        return -ECONNRESET;
    }

    int r = message_receive_some(client->fd, message);
    if (r == -EAGAIN)
        return 0;
    if (r < 0 && client->state == CLIENT_ASKING)
        helper_refuse(client->fd, error_set(&error, r, "read the request; try again"), &error);
    if (r < 0)
        return r;
    if (client->state == CLIENT_ASKING)
        return serve_request(sandbox, client);
    if (message->type == CONTROL_SIGNAL && number32_get(buf_span(&message->body), UINT32_MAX, &number) == 0)
        take_signal(sandbox, client, (int)number);
    else if (message->type == CONTROL_RESIZE && client->command)
        command_send_resize(sandbox, client->command, buf_span(&message->body));
    message_free(message);
    return 0;
}

/* A rejected client is always told why, because a caller takes a silent close to mean that the sandbox has stopped. */
static void accept_client(struct sandbox *sandbox)
{
    static const struct error crowded = { "the sandbox has too many callers at once; wait for some to finish" };
    static const struct error foreign = { "the sandbox belongs to another user; run hushbox as that user" };
    static const struct error short_of_memory = { "the sandbox's keeper is out of memory; try again" };
    AUTO_CLOSE int fd = accept4(sandbox->clients.listener_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    struct ucred peer;
    socklen_t len = sizeof(peer);

    if (fd < 0 && errno_is_scarcity(errno))
        poll(NULL, 0, LOOP_CROWDED_PAUSE_MS);
    if (fd < 0)
        return;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &len) < 0 || peer.uid != geteuid())
        helper_refuse(fd, -EPERM, &foreign);
    else if (sandbox->clients.count >= MAX_CLIENTS)
        helper_refuse(fd, -EBUSY, &crowded);
    else if (!add_client(sandbox, &fd))
        helper_refuse(fd, -ENOMEM, &short_of_memory);
}

static void watch_listener(struct sandbox *sandbox)
{
    sandbox->clients.listener_slot = poller_add(&sandbox->poller, sandbox->clients.listener_fd, POLLIN);
}

static void attend_listener(struct sandbox *sandbox)
{
    if (poller_ready(&sandbox->poller, sandbox->clients.listener_slot))
        accept_client(sandbox);
}

const struct loop_part listener_part = {
    .until = LIFE_DELIVERING, .watch = watch_listener, .attend = attend_listener, .close = stop_listening
};

static void watch_clients(struct sandbox *sandbox)
{
    for (struct keeper_client *client = LIST_FIRST(&sandbox->clients.all); client; client = LIST_NEXT(client, entry)) {
        client->slot = poller_add(&sandbox->poller, client->fd, buf_len(&client->unsent) ? POLLIN | POLLOUT : POLLIN);
        if (client->state == CLIENT_AWAITS_CP)
            job_watch(&client->cp, &sandbox->poller);
    }
}

/* The file view may have answered after the clients' part of a turn. */
static uint64_t clients_deadline(const struct sandbox *sandbox)
{
    return sandbox->clients.seen_view_ticket != sandbox->view.served_ticket ? clock_now_ms() : 0;
}

static void attend_clients(struct sandbox *sandbox)
{
    sandbox->clients.seen_view_ticket = sandbox->view.served_ticket;
    for (struct keeper_client *client = LIST_FIRST(&sandbox->clients.all), *next; client; client = next) {
        int r = poller_ready(&sandbox->poller, client->slot) ? hear_client(sandbox, client) : 0;

        next = LIST_NEXT(client, entry);
        if (r == 0 && client->state == CLIENT_AWAITS_SYNC && client->ticket.state == TICKET_SERVED)
            r = take_sync(sandbox, client);
        if (r == 0 && client->state == CLIENT_AWAITS_VIEW)
            r = take_view(sandbox, client);
        if (r == 0 && client->state == CLIENT_AWAITS_UPDATE)
            r = answer_update(sandbox, client);
        if (r == 0 && client->state == CLIENT_AWAITS_CP && poller_ready(&sandbox->poller, client->cp.slot))
            r = answer_cp(client);
        if (r < 0)
            drop_client(sandbox, client);
        else
            send_unsent(client, false);
    }
}

const struct loop_part clients_part = {
    .until = LIFE_ENDED, .watch = watch_clients, .deadline = clients_deadline, .attend = attend_clients
};
