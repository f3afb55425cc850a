#include "keeper/sandbox.h"

#include "base/clock.h"
#include "keeper/provision/provision.h"
#include "keeper/relay.h"

/*
 * The order matters. The tunnel comes before the streams, so that a reset gets ahead of its stream's end. The
 * gateway's refusals and the output come before the frame that ends a command. A login's
 * answers come after the file view's. The socket is closed before the store is
 * let go.
 */
static const struct loop_part *const parts[] = {
    &sync_part,   &upkeep_part,    &tunnel_part,  &streams_part,  &network_part,  &view_part,
    &logins_part, &listener_part,  &records_part, &refresh_part,  &clients_part,  &frames_part,
    &ports_part,  &ssh_relay_part, &held_part,    &commands_part, &presence_part, NULL,
};

static void sandbox_free(struct sandbox *sandbox)
{
    guest_destroy(&sandbox->guest, sandbox->backend);
    network_free(&sandbox->network);
    clients_free(sandbox);
    commands_end(sandbox);
    ports_close(sandbox);
    tunnel_close(sandbox);
    held_watch_free(sandbox);
    records_free(sandbox);
    guest_free(&sandbox->guest);
    channel_free(&sandbox->channel);
    poller_free(&sandbox->poller);
    presence_free(&sandbox->presence);
}

int sandbox_complete_start(struct sandbox *sandbox, struct error *error)
{
    int r;

    if ((r = guest_link_await_start(sandbox, error)) < 0 || (r = clients_listen(sandbox, error)) < 0 ||
        (r = records_start(sandbox, error)) < 0)
        return r;
    return presence_start(sandbox, error);
}

static int start_guest(struct sandbox *sandbox, struct error *error)
{
    int r;

    if ((r = commands_check_main(sandbox, error)) < 0 || (r = ssh_relay_prepare(sandbox->spec, error)) < 0 ||
        (r = guest_link_start(sandbox, error)) < 0 || (r = held_watch_start(sandbox, error)) < 0 ||
        (r = tunnel_start(sandbox, error)) < 0 || (r = network_start(sandbox, error)) < 0)
        return r;
    if ((r = provision_guest(&sandbox->guest, &sandbox->channel, &sandbox->commands.environment)) < 0)
        return error_set(error, r, "prepare the guest");
    ssh_relay_listen(sandbox);
    if ((sandbox->launch.flags & LAUNCH_COMMAND) &&
        (r = commands_start(sandbox, sandbox->spec, &sandbox->launch, sandbox->clients.owner, error)) < 0)
        return r;
    return channel_flush(&sandbox->channel) < 0 ? error_memory(error) : network_keep_promise(sandbox, error);
}

static int start(struct sandbox *sandbox, struct error *error)
{
    struct spec *spec = sandbox->spec;
    int r = start_guest(sandbox, error);

    if (r < 0)
        return r;
    /* Wipe the secrets unless an update or a refresh will need them. */
    if (!spec->storage.is_named && !spec_refreshes(spec)) {
        if (sandbox->network.gateway.started)
            spec_forget_brokered(spec);
        spec_forget_guest_values(spec);
        strv_free(&sandbox->commands.environment);
    }
    if ((r = sandbox_complete_start(sandbox, error)) < 0)
        return r;

    const struct life_limits limits = {
        .ttl_ms = spec->limits.ttl_ms,
        .idle_ms = spec->limits.idle_ms,
        .ttl_text = spec_get(spec, OPTION_TTL),
        .idle_text = spec_get(spec, OPTION_IDLE),
        .timeout_deadline_ms = commands_part.deadline(sandbox),
        .needs_flush = sandbox->guest.caches_writes && spec->storage.is_named,
    };
    life_start(&sandbox->life, &limits, clock_now_ms());
    if (sandbox->launch.flags & LAUNCH_STREAMS)
        clients_tell_started(sandbox);
    for (size_t i = 0; i < spec->warnings.count; i++)
        clients_warn(sandbox, "%s", spec->warnings.items[i]);
    clients_tell_guests_notes(sandbox);
    return 0;
}

int sandbox_run(int control_fd, struct spec *spec, struct control_run *run, struct error *error)
{
    AUTO(sandbox_free)
    struct sandbox sandbox = {
        .spec = spec,
        .launch = run->launch,
        .channel.fd = -1,
        .clients.listener_fd = -1,
        .network = { .gateway = GATEWAY_LINK_INIT, .audit_fd = fd_take(&run->audit_fd) },
        .held.job.child = HELPER_INIT("its review"),
        .presence.record_fd = -1,
        .refresh.reader.child = HELPER_INIT("its reader"),
        .tunnel.fd = -1,
    };
    int r;

    guest_init(&sandbox.guest, spec);
    if ((r = records_open(&sandbox, run, error)) < 0 || (r = clients_add_owner(&sandbox, control_fd, error)) < 0)
        return r;
    if (sandbox.launch.flags & LAUNCH_RELAY)
        return relay_run(&sandbox, fd_take(run->launch.stream_fds), error);
    if ((r = start(&sandbox, error)) < 0)
        return r;
    loop_run(&sandbox, parts);
    return 0;
}
