/* A sandbox's life: its start, its loop and its end. */
#include "keeper/sandbox.h"

#include "base/clock.h"
#include "base/fd.h"
#include "keeper/provision/provision.h"
#include "keeper/requests.h"

#define IDS_PER_COMMAND 4

void sandbox_conclude(struct sandbox *sandbox, const struct outcome *outcome)
{
    if (!sandbox->has_outcome)
        sandbox->outcome = *outcome;
    sandbox->has_outcome = true;
}

void sandbox_abandon(struct sandbox *sandbox, const struct error *why)
{
    sandbox->outcome = (struct outcome){ HUSHBOX_REASON_REFUSED, HUSHBOX_EXIT_REFUSED, *why };
    sandbox->has_outcome = sandbox->is_over = true;
}

void sandbox_stop(struct sandbox *sandbox, uint64_t grace_ms)
{
    if (!sandbox->stop_deadline_ms)
        channel_send(&sandbox->channel, FRAME_SHUT_DOWN, 0, SPAN(""));
    sandbox->stop_deadline_ms = clock_earlier(sandbox->stop_deadline_ms, clock_now_ms() + grace_ms);
}

uint32_t sandbox_next_id(struct sandbox *sandbox)
{
    /* After half a billion, they come round. */
    do
        sandbox->last_id = (sandbox->last_id + IDS_PER_COMMAND) % CHANNEL_FIRST_TUNNEL_ID;
    while (sandbox->last_id == 0 || sandbox->last_id == sandbox->main_id ||
           channel_has_stream(&sandbox->channel, sandbox->last_id + STDOUT_FILENO));
    return sandbox->last_id;
}

uint64_t sandbox_memory_kills(const struct sandbox *sandbox)
{
    return sandbox->backend->memory_kills(&sandbox->guest) + sandbox->guest.told_memory_kills;
}

static int take_frame(struct sandbox *sandbox, const struct frame *frame)
{
    uint32_t version;

    if (frame->type == FRAME_HELLO && !sandbox->greeted) {
        sandbox->greeted = true;
        if (number32_get(frame->body, UINT32_MAX, &version) < 0 || version != CHANNEL_VERSION)
            return -EPROTO;
        if (!sandbox->main_id)
            clients_tell_started(sandbox);
        return 0;
    }
    if (!sandbox->greeted)
        return -EPROTO;
    if (frame->type == FRAME_EMPTY && (sandbox->stop_deadline_ms || sandbox->ending.has_begun)) {
        sandbox->is_empty = true;
        ports_close(sandbox);
    } else if (frame->type == FRAME_PONG && sandbox->guest.is_tunnelled) {
        sandbox->unanswered_pings = 0;
    } else if (frame->type == FRAME_MEMORY_KILLS && sandbox->guest.is_tunnelled) {
        return number64_get(frame->body, &sandbox->guest.told_memory_kills);
    } else if (frame->type == FRAME_OPEN || frame->type == FRAME_DATAGRAM) {
        return tunnel_take_frame(sandbox, frame);
    } else if (!sandbox->ending.has_begun) {
        sandbox->active_ms = clock_now_ms();
        return commands_take_frame(sandbox, frame);
    }
    return 0;
}

static int ping(struct sandbox *sandbox)
{
    if (!clock_is_due(sandbox->next_ping_ms))
        return 0;
    sandbox->next_ping_ms = clock_now_ms() + SANDBOX_PING_MS;
    channel_send(&sandbox->channel, FRAME_PING, 0, NUMBER64_BODY(clock_wall_ms()));
    return sandbox->unanswered_pings++ < SANDBOX_MAX_PINGS ? 0 : -ETIMEDOUT;
}

bool sandbox_attend_backend(struct sandbox *sandbox)
{
    uint64_t interval_ms = sandbox->guest.attention_interval_ms;
    struct error why;

    sandbox->next_attention_ms = interval_ms ? clock_now_ms() + interval_ms : 0;

    int r = sandbox->backend->attend(&sandbox->guest, &why);
    if (r < 0)
        sandbox_abandon(sandbox, &why);
    clients_tell_guests_notes(sandbox);
    return r >= 0;
}

int sandbox_wait(struct sandbox *sandbox, uint64_t deadline_ms)
{
    struct poller *poller = &sandbox->poller;

    poller_add(poller, sandbox->awaited.fd, sandbox->awaited.events);

    int r = poller_wait(poller, clock_earlier(deadline_ms, sandbox->awaited.deadline_ms));
    /* That ends the sandbox, and its end still needs turns, in which the clock alone will do. */
    if (r < 0) {
        poller_free(poller);
        poll(NULL, 0, SANDBOX_CROWDED_PAUSE_MS);
    }
    return r;
}

static int step_until(void *context, int fd, short events, uint64_t deadline_ms)
{
    struct sandbox *sandbox = context;
    int r = ending_is_forced(sandbox) ? -ECANCELED : -EAGAIN;

    sandbox->awaited = (struct awaited){ fd, events, deadline_ms };
    while (r == -EAGAIN) {
        sandbox->step(sandbox->stepper);
        if (ending_is_forced(sandbox))
            r = -ECANCELED;
        else if (fd_poll(fd, events, 0) > 0)
            r = 0;
        else if (clock_is_due(deadline_ms))
            r = -ETIMEDOUT;
    }
    sandbox->awaited = (struct awaited){ .fd = -1 };
    return r;
}

void sandbox_lend_loop(struct sandbox *sandbox, void (*step)(void *stepper), void *stepper)
{
    sandbox->step = step;
    sandbox->stepper = stepper;
    sandbox->guest.waiter = (struct waiter){ step_until, sandbox };
}

static bool is_in_use(const struct sandbox *sandbox)
{
    return sandbox->command_count > (sandbox->main_id && !sandbox->main_has_ended) || sandbox->ports.connection_count ||
           sandbox->is_syncing;
}

static uint64_t idle_deadline(const struct sandbox *sandbox)
{
    uint64_t idle_ms = sandbox->spec->limits.idle_ms;

    return idle_ms && !is_in_use(sandbox) ? sandbox->active_ms + idle_ms : 0;
}

static uint64_t lifetime_deadline(const struct sandbox *sandbox)
{
    if (sandbox->ending.has_begun)
        return ending_deadline(sandbox);
    return clock_earlier(refresh_deadline(sandbox),
                         sandbox->stop_deadline_ms ? sandbox->stop_deadline_ms
                                                   : clock_earlier(sandbox->ttl_deadline_ms, idle_deadline(sandbox)));
}

static uint64_t next_deadline(const struct sandbox *sandbox)
{
    const uint64_t deadlines[] = {
        lifetime_deadline(sandbox),      sandbox->next_attention_ms, sandbox->next_ping_ms,
        sandbox->presence.next_check_ms, commands_deadline(sandbox), network_deadline(sandbox),
    };
    uint64_t earliest_ms = 0;

    for (size_t i = 0; i < COUNT(deadlines); i++)
        earliest_ms = clock_earlier(earliest_ms, deadlines[i]);
    return earliest_ms;
}

static void attend_lifetime(struct sandbox *sandbox)
{
    struct outcome outcome = { HUSHBOX_REASON_TIMEOUT, HUSHBOX_EXIT_TIMEOUT };
    enum option_id id = clock_is_due(sandbox->ttl_deadline_ms) ? OPTION_TTL : OPTION_IDLE;

    if (sandbox->stop_deadline_ms) {
        sandbox->is_over |= clock_is_due(sandbox->stop_deadline_ms);
    } else if (id == OPTION_TTL || clock_is_due(idle_deadline(sandbox))) {
        error_format(&outcome.why, 0, "--%s %s ran out, so the sandbox was stopped", option_table[id].name,
                     spec_get(sandbox->spec, id));
        sandbox_conclude(sandbox, &outcome);
        sandbox_stop(sandbox, SANDBOX_GRACE_MS);
    }
}

static int take_frames(struct sandbox *sandbox)
{
    struct frame frame;
    int r = 0;

    while ((!sandbox->is_over || sandbox->ending.has_begun) && (r = channel_next(&sandbox->channel, &frame)) > 0 &&
           (r = take_frame(sandbox, &frame)) == 0)
        continue;
    if (sandbox->channel.has_output)
        sandbox->active_ms = clock_now_ms();
    sandbox->channel.has_output = false;
    return r < 0 ? r : ping(sandbox);
}

static void lose_channel(struct sandbox *sandbox, int code)
{
    if (sandbox->channel_failure || sandbox->ending.has_let_go)
        return;
    sandbox->channel_failure = code;
    sandbox->ending.is_for_channel = !sandbox->ending.has_begun;
    sandbox->channel.peer_gone = true;
    sandbox->next_ping_ms = 0;
}

static void turn(struct sandbox *sandbox)
{
    struct poller *poller = &sandbox->poller;
    bool has_guest = !sandbox->ending.has_let_go, is_running = !sandbox->ending.has_begun;
    int r;

    if (has_guest && !sandbox->channel_failure && (r = channel_flush(&sandbox->channel)) < 0) {
        lose_channel(sandbox, r);
        return;
    }
    poller_begin(poller);
    channel_watch(&sandbox->channel, poller);
    poller_slot attention = has_guest ? poller_add(poller, sandbox->guest.attention_fd, POLLIN) : 0;
    network_watch(sandbox);
    tunnel_watch(sandbox);
    clients_watch(sandbox);
    ports_watch(sandbox);
    records_watch(sandbox);
    refresh_watch(sandbox);
    if ((r = sandbox_wait(sandbox, next_deadline(sandbox))) < 0)
        lose_channel(sandbox, r);

    if (is_in_use(sandbox))
        sandbox->active_ms = clock_now_ms();
    if (poller_ready(poller, attention) || clock_is_due(sandbox->next_attention_ms))
        sandbox_attend_backend(sandbox);
    tunnel_attend(sandbox);
    channel_transfer(&sandbox->channel, poller);
    network_attend(sandbox);
    records_attend(sandbox);
    if (is_running)
        refresh_attend(sandbox);
    clients_attend(sandbox);
    if (has_guest && !sandbox->channel_failure && (r = take_frames(sandbox)) < 0)
        lose_channel(sandbox, r);
    ports_attend(sandbox);
    commands_attend(sandbox);
    presence_attend(sandbox);
    if (is_running)
        attend_lifetime(sandbox);
}

static bool has_ended(const struct sandbox *sandbox)
{
    const struct channel *channel = &sandbox->channel;

    if (sandbox->main_has_ended && !channel_awaits_end(channel, sandbox->main_id + STDOUT_FILENO) &&
        !channel_awaits_end(channel, sandbox->main_id + STDERR_FILENO))
        return true;
    return sandbox->is_over || sandbox->channel_failure || (sandbox->is_empty && !channel_has_sinks(channel));
}

static void step(void *context)
{
    struct sandbox *sandbox = context;

    if (sandbox->ending.has_begun || !has_ended(sandbox))
        turn(sandbox);
    if (!sandbox->ending.has_begun && has_ended(sandbox))
        ending_begin(sandbox);
    if (sandbox->ending.has_begun)
        ending_attend(sandbox);
}

void sandbox_judge_broken_channel(struct sandbox *sandbox, int code)
{
    struct outcome outcome = { HUSHBOX_REASON_REFUSED, HUSHBOX_EXIT_REFUSED };
    bool is_explained = (code == -EPIPE || code == -ETIMEDOUT) && sandbox->backend->explain_loss &&
                        sandbox->backend->explain_loss(&sandbox->guest, &outcome.why);

    if (sandbox->backend->memory_kills(&sandbox->guest))
        outcome_of_memory(sandbox->spec, &outcome);
    else if (code == -EPROTO)
        error_format(&outcome.why, 0, "the guest sent nonsense on its channel, so the sandbox was ended");
    else if (code != -EPIPE && code != -ETIMEDOUT)
        error_format(&outcome.why, code, "go on talking to the sandbox");
    else if (!is_explained && code == -EPIPE)
        error_format(&outcome.why, 0, "the sandbox was killed from outside, or ran out of memory");
    else if (!is_explained)
        error_format(&outcome.why, 0, "the guest has hung: it did not answer for %d s, so the sandbox was ended",
                     SANDBOX_MAX_PINGS * SANDBOX_PING_MS / 1000);
    /* The command's own status would hide that its output is cut short. */
    sandbox->has_outcome &= !(sandbox->main_has_ended && commands_await_output(sandbox, sandbox->main_id));
    sandbox_conclude(sandbox, &outcome);
}

/* What a guest wrote before it was cut off still belongs to the log, and to those who are still there for it. */
static void deliver_output(struct sandbox *sandbox, bool to_clients)
{
    while (to_clients ? sandbox->client_count && channel_has_sinks(&sandbox->channel) : sandbox->tap_count) {
        poller_begin(&sandbox->poller);
        channel_watch(&sandbox->channel, &sandbox->poller);
        clients_watch(sandbox);
        records_watch(sandbox);
        if (poller_wait(&sandbox->poller, 0) < 0)
            return;
        channel_transfer(&sandbox->channel, &sandbox->poller);
        records_attend(sandbox);
        clients_attend(sandbox);
    }
}

static void supervise(struct sandbox *sandbox)
{
    sandbox_lend_loop(sandbox, step, sandbox);
    while (!sandbox->ending.has_let_go) {
        step(sandbox);
        sync_queue_run(sandbox);
    }
    if (sandbox->ending.is_for_channel)
        sandbox_judge_broken_channel(sandbox, sandbox->channel_failure);
    sync_queue_end(sandbox);
    guest_destroy(&sandbox->guest, sandbox->backend);
    while (!network_has_finished(sandbox))
        step(sandbox);
    gateway_link_end(&sandbox->gateway);
    commands_end(sandbox);
    sandbox_conclude(sandbox, &(struct outcome){ HUSHBOX_REASON_EXITED });
    channel_wind_down(&sandbox->channel);
    deliver_output(sandbox, false);
    clients_tell_guests_notes(sandbox);
    records_end(sandbox);
    clients_stop_listening(sandbox);
    records_release(sandbox);
    clients_tell_ended(sandbox);
    deliver_output(sandbox, true);
}

static void sandbox_free(struct sandbox *sandbox)
{
    guest_destroy(&sandbox->guest, sandbox->backend);
    gateway_link_end(&sandbox->gateway);
    clients_stop_listening(sandbox);
    clients_free(sandbox);
    commands_end(sandbox);
    ports_close(sandbox);
    tunnel_close(sandbox);
    records_release(sandbox);
    guest_free(&sandbox->guest);
    channel_free(&sandbox->channel);
    poller_free(&sandbox->poller);
    strv_free(&sandbox->environment);
    strv_free(&sandbox->learned);
    status_free(&sandbox->status);
    presence_free(&sandbox->presence);
    fd_close(&sandbox->status_fd);
    fd_close(&sandbox->audit_fd);
    fd_close(&sandbox->learn_fd);
}

static int take_descriptors(struct sandbox *sandbox, struct control_run *run, struct error *error)
{
    struct guest *guest = &sandbox->guest;

    sandbox->status_fd = fd_take(&run->status_fd);
    sandbox->audit_fd = fd_take(&run->audit_fd);
    sandbox->learn_fd = fd_take(&run->learn_fd);
    guest->folders_fd = fd_take(&run->folders_fd);
    sandbox->folder_fd = fd_take(&run->folder_fd);
    sandbox->running_fd = fd_take(&run->running_fd);
    sandbox->kept = run->holds;
    run->holds = (struct fds){ 0 };
    guest->has_disk = run->disk_fd >= 0;
    guest->data_fd = guest->has_disk ? run->disk_fd : sandbox->folder_fd;
    return guest->has_disk && fds_add(&sandbox->kept, fd_take(&run->disk_fd)) < 0 ? error_memory(error) : 0;
}

static void tell_at_once(void *sandbox, const char *text)
{
    clients_tell(sandbox, HUSHBOX_EVENT_NOTICE, "%s", text);
}

int sandbox_await_backend(struct sandbox *sandbox, struct error *error)
{
    return sandbox->backend->await_start ? sandbox->backend->await_start(&sandbox->guest, error) : 0;
}

int sandbox_start_backend(struct sandbox *sandbox, struct error *error)
{
    struct guest *guest = &sandbox->guest;
    int r;

    guest->storage = &sandbox->spec->storage;
    guest->tell = tell_at_once;
    guest->teller = sandbox;
    guest->is_fleeting = sandbox->launch.flags & LAUNCH_FLEETING;
    if ((r = backend_choose(sandbox->spec, &sandbox->backend, error)) < 0 || (r = ports_listen(sandbox, error)) < 0 ||
        (r = sandbox->backend->plan(guest, true, error)) < 0 || (r = sandbox->backend->start(guest, error)) < 0 ||
        (r = spec_protect(sandbox->spec, &guest->protected, error)) < 0)
        return r;
    /* After the guest has its own limit: each command and each connection takes descriptors here. */
    fd_raise_limit();
    r = channel_init(&sandbox->channel, fd_take(&guest->channel_fd), CHANNEL_CHUNK_BYTES);
    return r < 0 ? error_set(error, r, "open the channel") : 0;
}

static int start_guest(struct sandbox *sandbox, struct error *error)
{
    int r;

    if ((r = sandbox_start_backend(sandbox, error)) < 0 || (r = tunnel_start(sandbox, error)) < 0 ||
        (r = network_start(sandbox, error)) < 0)
        return r;
    r = provision_guest(&sandbox->guest, &sandbox->channel, &sandbox->environment);
    return r < 0 ? error_set(error, r, "prepare the guest") : 0;
}

static int start(struct sandbox *sandbox, struct client *owner, struct error *error)
{
    struct spec *spec = sandbox->spec;
    int r;

    if ((r = commands_check_main(sandbox, error)) < 0 || (r = start_guest(sandbox, error)) < 0 ||
        ((sandbox->launch.flags & LAUNCH_COMMAND) &&
         (r = commands_start(sandbox, spec, &sandbox->launch, owner, error)) < 0))
        return r;
    if (channel_flush(&sandbox->channel) < 0)
        return error_memory(error);
    if ((r = network_keep_promise(sandbox, error)) < 0)
        return r;
    /* Only what can change needs them here again. */
    if (!spec->storage.is_named && !spec_refreshes(spec)) {
        if (sandbox->gateway.started)
            spec_forget_brokered(spec);
        spec_forget_guest_values(spec);
        strv_free(&sandbox->environment);
    }
    if ((r = sandbox_await_backend(sandbox, error)) < 0 || (r = clients_listen(sandbox, error)) < 0 ||
        (r = records_start(sandbox, error)) < 0 || (r = presence_start(sandbox, error)) < 0)
        return r;
    sandbox->active_ms = clock_now_ms();
    sandbox->ttl_deadline_ms = spec->limits.ttl_ms ? sandbox->active_ms + spec->limits.ttl_ms : 0;
    sandbox->next_attention_ms = sandbox->guest.attention_interval_ms ? sandbox->active_ms : 0;
    sandbox->next_ping_ms = sandbox->guest.is_tunnelled ? sandbox->active_ms + SANDBOX_PING_MS : 0;
    if (sandbox->launch.flags & LAUNCH_STREAMS)
        clients_tell_started(sandbox);
    for (size_t i = 0; i < spec->warnings.count; i++)
        clients_tell(sandbox, HUSHBOX_EVENT_WARNING, "%s", spec->warnings.items[i]);
    clients_tell_guests_notes(sandbox);
    return 0;
}

int keeper_run(int control_fd, struct spec *spec, struct control_run *run, struct error *error)
{
    /* clang-format off */
    AUTO(sandbox_free) struct sandbox sandbox = {
        .spec = spec, .launch = run->launch,
        .channel.fd = -1, .gateway = GATEWAY_LINK_INIT, .listener_fd = -1, .refresh.fd = -1, .tunnel.fd = -1,
        .status_fd = -1, .audit_fd = -1, .learn_fd = -1, .folder_fd = -1, .running_fd = -1,
        .awaited.fd = -1, .presence.record_fd = -1,
        .log = JOURNAL_INIT(JOURNAL_LOG), .events = JOURNAL_INIT(JOURNAL_EVENTS),
    };
    /* clang-format on */
    struct client *owner = NULL;
    int r;

    guest_init(&sandbox.guest, spec);
    if ((r = take_descriptors(&sandbox, run, error)) < 0 ||
        (r = clients_add_owner(&sandbox, control_fd, &owner, error)) < 0)
        return r;
    if (sandbox.launch.flags & LAUNCH_RELAY)
        return relay_run(&sandbox, owner, fd_take(run->launch.stream_fds), error);
    if ((r = start(&sandbox, owner, error)) < 0)
        return r;
    supervise(&sandbox);
    return 0;
}
