#include "keeper/ssh_relay.h"

#include "base/fd.h"
#include "credential/ssh/callers_agent.h"
#include "credential/ssh/facts.h"
#include "credential/ssh/servers.h"
#include "keeper/sandbox.h"
#include "keeper/signing_key.h"

#include <sys/socket.h>

static const enum secret_kind kinds[] = { SECRET_KIND_ssh_login, SECRET_KIND_commit_signing };

int ssh_relay_prepare(struct spec *spec, struct error *error)
{
    struct spec_secret *login = ssh_find_secret(spec, SECRET_KIND_ssh_login);
    struct spec_secret *signing = ssh_find_secret(spec, SECRET_KIND_commit_signing);
    int r = login ? ssh_servers_look_up(spec, login, error) : 0;

    if (r == 0 && signing && (r = signing_key_choose(spec, signing, error)) < 0)
        return error_wrap(error, r, "--sign-commits");
    return r;
}

static void offer(struct sandbox *sandbox)
{
    sandbox->ssh.offered_id = guest_link_next_id(sandbox);
    channel_send(&sandbox->channel, FRAME_SSH_ACCEPT, sandbox->ssh.offered_id, SPAN(""));
}

void ssh_relay_listen(struct sandbox *sandbox)
{
    for (size_t i = 0; i < COUNT(kinds) && !sandbox->ssh.offered_id; i++)
        if (ssh_find_secret(sandbox->spec, kinds[i]))
            offer(sandbox);
}

/* A guest can connect without end, so the user is told once. */
static void complain(struct sandbox *sandbox, const struct error *why)
{
    if (!sandbox->ssh.has_complained)
        clients_tell(sandbox, HUSHBOX_EVENT_NOTICE, "%s", why->message);
    sandbox->ssh.has_complained = true;
}

/* Returns a descriptor, or -1. The two kinds have one agent, unless an update has renewed only one of them. */
static int connect_to_agent(struct sandbox *sandbox)
{
    struct error why = { "" };

    for (size_t i = 0; i < COUNT(kinds); i++) {
        const struct spec_secret *secret = ssh_find_secret(sandbox->spec, kinds[i]);
        const char *path = secret ? strv_get(&secret->facts, SSH_FACT_SOCKET) : NULL;
        int fd = path ? callers_agent_connect(path) : -1;

        if (fd >= 0) {
            sandbox->ssh.has_complained = false;
            return fd;
        }
        if (path)
            error_format(&why, fd, "reach your SSH agent at %s; start one, and give --%s again", path,
                         secret_kind_option_name(kinds[i]));
    }
    if (why.message[0])
        complain(sandbox, &why);
    return -1;
}

static bool has_room(struct sandbox *sandbox)
{
    struct ssh_relay *relay = &sandbox->ssh;
    struct error why;

    for (size_t i = relay->open_count; i--;)
        if (!channel_has_stream(&sandbox->channel, relay->open[i]) &&
            !channel_has_stream(&sandbox->channel, relay->open[i] + 1))
            relay->open[i] = relay->open[--relay->open_count];
    if (relay->open_count < SSH_RELAY_MAX_CONNECTIONS)
        return true;
    error_format(&why, 0, "refused a connection to the SSH agent: %d are open, which is the limit; close some",
                 SSH_RELAY_MAX_CONNECTIONS);
    complain(sandbox, &why);
    return false;
}

static bool pass_on(struct sandbox *sandbox, uint32_t id)
{
    AUTO_MESSAGE struct message message = { .type = GATEWAY_SSH_CLIENT };
    int pair[2];

    if (life_is_ending(&sandbox->life) || !has_room(sandbox) ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) < 0)
        return false;
    message.fds[message.fd_count++] = pair[1];
    if (channel_add_socket(&sandbox->channel, id, id + 1, pair[0]) < 0)
        return false;
    sandbox->ssh.open[sandbox->ssh.open_count++] = id;

    int agent_fd = connect_to_agent(sandbox);
    if (agent_fd >= 0)
        message.fds[message.fd_count++] = agent_fd;
    /* If the gateway cannot have it, the message closes its end, and the guest sees that. */
    network_hand_over(sandbox, &message);
    return true;
}

int ssh_relay_take_frame(struct sandbox *sandbox, const struct frame *frame)
{
    if (frame->id == 0 || frame->id != sandbox->ssh.offered_id)
        return -EPROTO;
    if (!pass_on(sandbox, frame->id)) {
        channel_send(&sandbox->channel, FRAME_END, frame->id, SPAN(""));
        channel_send(&sandbox->channel, FRAME_CANCEL, frame->id + 1, SPAN(""));
    }
    offer(sandbox);
    return 0;
}

static void close_connections(struct sandbox *sandbox)
{
    while (sandbox->ssh.open_count) {
        uint32_t id = sandbox->ssh.open[--sandbox->ssh.open_count];

        channel_drop_stream(&sandbox->channel, id);
        channel_drop_stream(&sandbox->channel, id + 1);
    }
}

const struct loop_part ssh_relay_part = { .until = LIFE_SETTLING, .close = close_connections };
