/* Those who are connected to a keeper: its first caller, and for a named sandbox whoever comes later. */
#include "base/clock.h"
#include "base/fd.h"
#include "keeper/sandbox.h"
#include "proto/helper.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

/* Takes over `*fd`, unless it fails. */
static struct client *add_client(struct sandbox *sandbox, int *fd)
{
    struct client *client = calloc(1, sizeof(*client));

    if (!client)
        return NULL;
    client->fd = fd_take(fd);
    LIST_INSERT_HEAD(&sandbox->clients, client, entry);
    sandbox->client_count++;
    return client;
}

static void drop_client(struct sandbox *sandbox, struct client *client)
{
    if (client->command)
        command_lose_client(sandbox, client->command);
    if (client->is_owner) {
        if (sandbox->main_id)
            sandbox_conclude(sandbox, &(struct outcome){ HUSHBOX_REASON_SIGNAL, 128 + SIGKILL });
        /* It waits for our end, perhaps with these open and unread. */
        if (sandbox->main_id && (sandbox->launch.flags & LAUNCH_STREAMS)) {
            channel_drop_stream(&sandbox->channel, sandbox->main_id + STDOUT_FILENO);
            channel_drop_stream(&sandbox->channel, sandbox->main_id + STDERR_FILENO);
        }
        sandbox->is_over = true;
    }
    fd_close(&client->fd);
    message_free(&client->incoming);
    message_free(&client->request);
    LIST_REMOVE(client, entry);
    sandbox->client_count--;
    free(client);
}

void clients_free(struct sandbox *sandbox)
{
    for (struct client *client = LIST_FIRST(&sandbox->clients), *next; client; client = next) {
        next = LIST_NEXT(client, entry);
        drop_client(sandbox, client);
    }
}

int clients_add_owner(struct sandbox *sandbox, int fd, struct client **out, struct error *error)
{
    AUTO_CLOSE int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);

    if (copy < 0 || !(*out = add_client(sandbox, &copy)))
        return error_set(error, -errno, "start the keeper");
    (*out)->is_owner = (*out)->has_asked = (*out)->awaits_start = true;
    return 0;
}

int clients_listen(struct sandbox *sandbox, struct error *error)
{
    struct sockaddr_un at = { .sun_family = AF_UNIX };

    if (!sandbox->spec->storage.is_named)
        return 0;
    /* The store's own path may be too long for a socket. */
    snprintf(at.sun_path, sizeof(at.sun_path), "/proc/self/fd/%d/" CONTROL_SOCKET, sandbox->folder_fd);
    unlinkat(sandbox->folder_fd, CONTROL_SOCKET, 0);
    sandbox->listener_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (sandbox->listener_fd < 0 || bind(sandbox->listener_fd, (struct sockaddr *)&at, sizeof(at)) < 0 ||
        listen(sandbox->listener_fd, SOMAXCONN) < 0)
        return error_set(error, -errno, "listen in the sandbox's folder");
    return 0;
}

void clients_stop_listening(struct sandbox *sandbox)
{
    fd_close(&sandbox->listener_fd);
}

static int send_event(const struct client *client, enum hushbox_event_kind kind, const struct outcome *outcome)
{
    return control_event_send(
        client->fd, &(struct hushbox_event){ kind, outcome->why.message, outcome->exit_code, outcome->reason });
}

int client_send_outcome(const struct client *client, const struct outcome *outcome)
{
    return send_event(client, HUSHBOX_EVENT_ENDED, outcome);
}

void client_tell_stopped(const struct client *client)
{
    send_event(client, HUSHBOX_EVENT_STOPPED, &(struct outcome){ 0 });
}

void clients_tell(struct sandbox *sandbox, enum hushbox_event_kind kind, const char *format, ...)
{
    struct outcome note = { 0 };
    char text[ERROR_MAX_BYTES];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    error_format(&note.why, 0, "%s", text);
    records_event(sandbox, kind == HUSHBOX_EVENT_WARNING ? "warning" : "notice", "%s", text);
    for (const struct client *client = LIST_FIRST(&sandbox->clients); client; client = LIST_NEXT(client, entry))
        if (client->command || client->awaits_start || client->is_updating ||
            (client->awaits_end && (sandbox->is_over || sandbox->ending.has_begun || client->is_owner)))
            send_event(client, kind, &note);
}

void clients_tell_guests_notes(struct sandbox *sandbox)
{
    struct guest *guest = &sandbox->guest;

    for (size_t i = 0; i < guest->notices.count; i++)
        clients_tell(sandbox, HUSHBOX_EVENT_NOTICE, "%s", guest->notices.items[i]);
    for (size_t i = 0; i < guest->warnings.count; i++)
        clients_tell(sandbox, HUSHBOX_EVENT_WARNING, "%s", guest->warnings.items[i]);
    strv_free(&guest->notices);
    strv_free(&guest->warnings);
}

static bool has_hung_up(const struct client *client)
{
    return fd_poll(client->fd, POLLRDHUP, 0) > 0;
}

void clients_tell_started(struct sandbox *sandbox)
{
    struct error why;

    for (struct client *client = LIST_FIRST(&sandbox->clients); client; client = LIST_NEXT(client, entry)) {
        /* A caller that gave up takes the sandbox with it, when it is dropped. */
        if (!client->awaits_start || (sandbox->running_fd >= 0 && has_hung_up(client)))
            continue;
        if (records_confirm_start(sandbox, &why) < 0) {
            sandbox_abandon(sandbox, &why);
            return;
        }
        message_send(client->fd, CONTROL_DONE, SPAN(""), NULL, 0);
        client->awaits_start = false;
        client->awaits_end = sandbox->launch.flags & LAUNCH_STREAMS;
        client->is_owner = !(sandbox->launch.flags & LAUNCH_DETACHED);
        /* An owner takes the end of its connection to mean that nothing is left, so that stays open until we exit. */
        if (!client->is_owner)
            close(PROCESS_CONTROL_FD);
    }
}

static const struct error stopping = { "the sandbox is stopping; start it again" };

void clients_tell_ended(struct sandbox *sandbox)
{
    struct error early = { "the sandbox ended before it had started" };

    for (struct client *client = LIST_FIRST(&sandbox->clients); client; client = LIST_NEXT(client, entry)) {
        if (client->awaits_start)
            helper_refuse(client->fd, -EINVAL, sandbox->outcome.why.message[0] ? &sandbox->outcome.why : &early);
        else if (client->is_put_off || client->ticket.state == TICKET_QUEUED)
            helper_refuse(client->fd, -ESRCH, &stopping);
        else if (client->awaits_end)
            client_send_outcome(client, &sandbox->outcome);
    }
}

static int serve_exec(struct sandbox *sandbox, struct client *client, struct message *request, struct reader *body,
                      struct error *error)
{
    AUTO_SPEC struct spec options = { 0 };
    struct control_launch launch;
    int r;

    if ((r = control_exec_get(request, body, &options, &launch, error)) < 0)
        return r;
    if (!(launch.flags & LAUNCH_BUILTIN) && sync_queue_join(sandbox, &client->ticket, SYNC_BEFORE_COMMAND))
        return -EINPROGRESS;
    if ((r = commands_start(sandbox, &options, &launch, client, error)) < 0)
        return r;
    message_send(client->fd, CONTROL_DONE, SPAN(""), NULL, 0);
    for (size_t i = 0; i < options.warnings.count; i++)
        clients_tell(sandbox, HUSHBOX_EVENT_WARNING, "%s", options.warnings.items[i]);
    /* What is hidden was settled at the start. */
    for (size_t i = 0; i < options.stand_in_count && options.warnings.count; i++)
        if (sandbox->backend->shows(&sandbox->guest, options.stand_ins[i].path))
            clients_tell(sandbox, HUSHBOX_EVENT_WARNING,
                         "%s has been in the guest's reach since the start; to mask it, stop the sandbox and give "
                         "that --env-file to 'hushbox start'",
                         options.stand_ins[i].path);
    return 0;
}

/* It is answered once the gateway has. */
static int serve_update(struct sandbox *sandbox, struct client *client, struct reader *body, struct error *error)
{
    if (sandbox->network.loss)
        return network_check_update(sandbox, UINT64_MAX, error);
    client->is_updating = true;

    int r = update_take(sandbox, body, error);
    client->update_number = sandbox->network.updates_sent;
    return r;
}

static int answer_update(const struct sandbox *sandbox, struct client *client)
{
    struct error error;
    int r = network_check_update(sandbox, client->update_number, &error);

    if (r == -EINPROGRESS)
        return 0;
    client->is_updating = false;
    if (r < 0)
        helper_refuse(client->fd, r, &error);
    else
        message_send(client->fd, CONTROL_DONE, SPAN(""), NULL, 0);
    return r;
}

/* -EINPROGRESS if the request is to be served again later. */
static int serve(struct sandbox *sandbox, struct client *client, struct message *request, struct error *error)
{
    struct reader body;
    int r = helper_open_request(request, &body, error);

    /* These two must work across versions, or an upgrade would leave a sandbox that cannot be stopped. */
    if (request->type == CONTROL_STOP || request->type == CONTROL_WAIT) {
        client->awaits_end = true;
        if (request->type == CONTROL_STOP) {
            struct control_stop stop = control_stop_get(&body);

            sandbox_stop(sandbox, stop.grace_ms);
            sandbox->guest.is_fleeting |= stop.removes;
        }
        return 0;
    }
    if (r < 0)
        return r;
    bool is_ending = sandbox->is_over || sandbox->ending.has_begun;
    if (request->type == CONTROL_EXEC && (is_ending || sandbox->stop_deadline_ms || sandbox->main_has_ended))
        return error_report(error, -ESRCH, "%s", stopping.message);
    /* A revocation must reach the gateway for as long as that runs. The rest is for a sandbox that has stopped. */
    client->is_put_off = is_ending && (request->type != CONTROL_UPDATE || sandbox->is_over || sandbox->gateway.fd < 0);
    if (client->is_put_off)
        return -EINPROGRESS;
    if ((sandbox->launch.flags & LAUNCH_RELAY) && request->type != CONTROL_FOLDER && request->type != CONTROL_SAVE)
        return error_report(error, -ESRCH, "the sandbox was started with --host from another machine; use it there");
    switch (request->type) {
    case CONTROL_EXEC:
        return serve_exec(sandbox, client, request, &body, error);
    case CONTROL_UPDATE:
        return serve_update(sandbox, client, &body, error);
    case CONTROL_FOLDER:
        if (sync_queue_join(sandbox, &client->ticket, SYNC_AFTER_COMMAND))
            return -EINPROGRESS;
        r = message_send(client->fd, CONTROL_DONE, SPAN(""), &sandbox->guest.data_fd, 1);
        return r < 0 ? error_set(error, r, "pass on the sandbox's folder") : 0;
    case CONTROL_SAVE:
        if (sync_queue_join(sandbox, &client->ticket, SYNC_FOR_SNAPSHOT))
            return -EINPROGRESS;
        return message_send(client->fd, CONTROL_DONE, SPAN(""), NULL, 0);
    default:
        return error_set(error, -EPROTO, "read the request");
    }
}

static int serve_request(struct sandbox *sandbox, struct client *client)
{
    struct error error = { "" };
    int r = serve(sandbox, client, &client->request, &error);

    if (r == -EINPROGRESS)
        return 0;
    message_free(&client->request);
    if (r < 0)
        helper_refuse(client->fd, r, &error);
    return r;
}

void client_take_sync(struct sandbox *sandbox, struct client *client, int result, const struct error *error)
{
    if (result < 0)
        helper_refuse(client->fd, result, error);
    if (result < 0 || serve_request(sandbox, client) < 0)
        drop_client(sandbox, client);
}

static void take_signal(struct sandbox *sandbox, const struct client *client, int number)
{
    bool ends = number == SIGHUP || number == SIGINT || number == SIGQUIT || number == SIGTERM || number == SIGKILL;

    if (ends && client->is_owner && sandbox->ending.has_begun)
        ending_interrupt(sandbox);
    else if (ends && client->is_owner)
        sandbox->signalled_ms = clock_now_ms();
    if (client->command && (!ends || command_interrupt(sandbox, client->command, number)))
        channel_send(&sandbox->channel, FRAME_SIGNAL, client->command->id, NUMBER32_BODY(number));
    else if (client->ended_id && number == SIGKILL)
        command_kill(sandbox, client->ended_id);
}

/* The kernel resets a connection that is closed with bytes unread. A caller that hangs up in order reads them all. */
static bool has_died_unread(const struct client *client)
{
    return recv(client->fd, &(char){ 0 }, 1, MSG_PEEK | MSG_DONTWAIT) < 0 && errno == ECONNRESET;
}

static int hear_client(struct sandbox *sandbox, struct client *client)
{
    struct message *message = client->has_asked ? &client->incoming : &client->request;
    struct error error;
    uint32_t number;

    if (client->ended_id && has_died_unread(client)) {
        command_kill(sandbox, client->ended_id);
        return -ECONNRESET;
    }

    int r = message_receive_some(client->fd, message);
    if (r == -EAGAIN)
        return 0;
    if (r < 0 && !client->has_asked)
        helper_refuse(client->fd, error_set(&error, r, "read the request; try again"), &error);
    if (r < 0)
        return r;
    if (!client->has_asked) {
        client->has_asked = true;
        return serve_request(sandbox, client);
    }
    if (message->type == CONTROL_SIGNAL && number32_get(buf_span(&message->body), UINT32_MAX, &number) == 0)
        take_signal(sandbox, client, (int)number);
    else if (message->type == CONTROL_RESIZE && client->command)
        channel_send(&sandbox->channel, FRAME_RESIZE, client->command->id, buf_span(&message->body));
    message_free(message);
    return 0;
}

/* Nobody is dropped without a word, which a caller takes to mean that the sandbox has stopped. */
static void accept_client(struct sandbox *sandbox)
{
    static const struct error crowded = { "the sandbox has too many callers at once; wait for some to finish" };
    static const struct error foreign = { "the sandbox belongs to another user; run hushbox as that user" };
    static const struct error short_of_memory = { "the sandbox's keeper is out of memory; try again" };
    AUTO_CLOSE int fd = accept4(sandbox->listener_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    struct ucred peer;
    socklen_t len = sizeof(peer);

    if (fd < 0 && errno_is_scarcity(errno))
        poll(NULL, 0, SANDBOX_CROWDED_PAUSE_MS);
    if (fd < 0)
        return;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &len) < 0 || peer.uid != geteuid())
        helper_refuse(fd, -EPERM, &foreign);
    else if (sandbox->client_count >= SANDBOX_MAX_CLIENTS)
        helper_refuse(fd, -EBUSY, &crowded);
    else if (!add_client(sandbox, &fd))
        helper_refuse(fd, -ENOMEM, &short_of_memory);
}

void clients_watch(struct sandbox *sandbox)
{
    sandbox->listener_slot = poller_add(&sandbox->poller, sandbox->listener_fd, POLLIN);
    for (struct client *client = LIST_FIRST(&sandbox->clients); client; client = LIST_NEXT(client, entry))
        client->slot = poller_add(&sandbox->poller, client->fd, POLLIN);
}

void clients_attend(struct sandbox *sandbox)
{
    for (struct client *client = LIST_FIRST(&sandbox->clients), *next; client; client = next) {
        next = LIST_NEXT(client, entry);
        if ((poller_ready(&sandbox->poller, client->slot) && hear_client(sandbox, client) < 0) ||
            (client->is_updating && answer_update(sandbox, client) < 0))
            drop_client(sandbox, client);
    }
    if (poller_ready(&sandbox->poller, sandbox->listener_slot))
        accept_client(sandbox);
}
