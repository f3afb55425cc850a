/* The gateway's place in a keeper's loop: when it starts, what it says, and how it ends. */
#include "base/clock.h"
#include "keeper/gateway_files.h"
#include "keeper/learn.h"
#include "keeper/provision/provision.h"
#include "keeper/sandbox.h"
#include "store/ca_roots.h"

/* A guest can make it say things without end. */
#define CATCH_UP_MAX_MESSAGES 256
/* For an update to be in force, or a sign of life at the end. Then it is killed, which closes the network. */
#define ANSWER_MAX_MS 10000
#define HASTY_END_MAX_MS 3000

static int start_gateway(struct sandbox *sandbox, struct error *error)
{
    gateway_files_follow_audit(sandbox);
    return gateway_link_start(&sandbox->gateway, sandbox->spec, sandbox->audit_fd, error);
}

/*
 * The gateway takes about as long to make the CA as a client takes to load, so a command does not wait for it: only
 * opening a trust file does. With a CA file that the gateway may refuse, or a guest can write, nothing starts before it
 * has.
 */
int network_start(struct sandbox *sandbox, struct error *error)
{
    struct spec *spec = sandbox->spec;
    AUTO_MESSAGE struct message trust = { 0 };
    int refusal = sandbox->guest.capture.redirect_errno, r = guest_check_rules(&sandbox->guest, &spec->policy, error);

    if (refusal && sandbox->guest.confined_by->wording.no_redirect)
        strv_add(&sandbox->guest.warnings, span_of(sandbox->guest.confined_by->wording.no_redirect));
    else if (refusal && spec->policy.rule_count)
        strv_printf(&sandbox->guest.warnings,
                    "this kernel refuses nftables (%s), so only programs that obey HTTPS_PROXY "
                    "can reach the allowed hosts",
                    strerror(refusal));
    if (r < 0 || (r = roots_note_callers_file(spec, error)) < 0 || !spec_needs_trust_files(spec))
        return MIN(r, 0);

    bool may_refuse_roots = r > 0 || spec_get(spec, OPTION_UPSTREAM_CA);
    sandbox->awaits_trust = sandbox->guest.takes_promises && !may_refuse_roots && !spec->storage.is_named;
    if (sandbox->awaits_trust) {
        provision_promise_trust(&sandbox->channel);
        return 0;
    }
    if ((r = start_gateway(sandbox, error)) < 0 || (r = gateway_link_await_trust(&sandbox->gateway, &trust, error)) < 0)
        return r;
    r = provision_trust(buf_span(&trust.body), &sandbox->channel);
    return r < 0 ? error_set(error, r, "read the gateway's certificates") : 0;
}

int network_keep_promise(struct sandbox *sandbox, struct error *error)
{
    return sandbox->awaits_trust ? start_gateway(sandbox, error) : 0;
}

/* The command's own status would hide it. */
static void note_undelivered(struct sandbox *sandbox, const struct error *why)
{
    if (!sandbox->has_outcome || sandbox->outcome.reason == HUSHBOX_REASON_EXITED) {
        sandbox->outcome = (struct outcome){ HUSHBOX_REASON_REFUSED, HUSHBOX_EXIT_REFUSED, *why };
        sandbox->has_outcome = true;
    } else {
        clients_tell(sandbox, HUSHBOX_EVENT_WARNING, "%s", why->message);
    }
}

static void lose_gateway(struct sandbox *sandbox, const char *how)
{
    static const struct error unborn = { "the gateway did not start; run 'hushbox doctor', or install hushbox again" };
    struct network_state *network = &sandbox->network;
    bool has_tunnel = sandbox->guest.capture.count == 0;
    struct error why;

    gateway_link_end(&sandbox->gateway);
    capture_free(&sandbox->guest.capture);
    network->loss = how;
    error_format(&why, 0, "the gateway %s, so what the guest sent last may not have arrived; send it again", how);
    if (sandbox->awaits_trust)
        sandbox_abandon(sandbox, &unborn);
    else if (has_tunnel && (network->is_waiting || (sandbox->ending.has_begun && clock_is_due(network->deadline_ms))))
        note_undelivered(sandbox, &why);
    else
        clients_tell(sandbox, HUSHBOX_EVENT_WARNING, "the gateway %s, so the network is closed; %s", how,
                     sandbox->spec->storage.is_named ? "stop the sandbox and start it again" : "run the command again");
}

static void expect_answer(struct network_state *network, uint64_t patience_ms)
{
    network->deadline_ms = clock_earlier(network->deadline_ms, clock_now_ms() + patience_ms);
}

/* A gateway that has been told to hurry cannot put off its end. */
static void note_answer(struct sandbox *sandbox)
{
    struct network_state *network = &sandbox->network;

    if (sandbox->ending.haste)
        return;
    network->deadline_ms = 0;
    if (sandbox->ending.has_begun || network->updates_done < network->updates_sent)
        expect_answer(network, ANSWER_MAX_MS);
}

/* Returns whether there may be more. */
static bool hear_gateway(struct sandbox *sandbox)
{
    struct network_state *network = &sandbox->network;
    AUTO_MESSAGE struct message message = { 0 };
    int r = sandbox->gateway.fd < 0 ? -EAGAIN : gateway_link_receive(&sandbox->gateway, &message);
    struct error why;

    if (r == -EAGAIN)
        return false;
    if (r < 0) {
        lose_gateway(sandbox, "has died");
    } else if (message.type == GATEWAY_TRUST && sandbox->awaits_trust) {
        sandbox->awaits_trust = false;
        provision_trust(buf_span(&message.body), &sandbox->channel);
    } else if (message.type == GATEWAY_NOTICE || message.type == GATEWAY_WARNING) {
        clients_tell(sandbox, message.type == GATEWAY_NOTICE ? HUSHBOX_EVENT_NOTICE : HUSHBOX_EVENT_WARNING, "%s",
                     buf_string(&message.body));
    } else if (message.type == GATEWAY_OPEN) {
        gateway_files_open(sandbox, buf_span(&message.body));
    } else if (message.type == GATEWAY_LEARNED) {
        learn_add(&sandbox->learned, buf_span(&message.body));
    } else if (message.type == GATEWAY_UPDATED && network->updates_done < network->updates_sent) {
        network->updates_done++;
        note_answer(sandbox);
    } else if (message.type == GATEWAY_WAITING && network->is_finishing) {
        network->is_waiting = true;
        if (network->updates_done == network->updates_sent)
            note_answer(sandbox);
    } else if (message.type == GATEWAY_UNDELIVERED && network->is_finishing) {
        error_format(&why, 0, "%s%s%s", buf_string(&message.body), sandbox->ending.haste ? ", as " : "",
                     sandbox->ending.haste ? sandbox->ending.haste : "");
        note_undelivered(sandbox, &why);
    } else {
        if (message.type == GATEWAY_FATAL) {
            error_format(&why, 0, "%s", buf_string(&message.body));
            sandbox_abandon(sandbox, &why);
        }
        gateway_link_abort(&sandbox->gateway);
    }
    return true;
}

void network_watch(struct sandbox *sandbox)
{
    sandbox->gateway_slot =
        poller_add(&sandbox->poller, sandbox->gateway.fd, sandbox->gateway.outbox_count ? POLLIN | POLLOUT : POLLIN);
    sandbox->first_socket_slot = sandbox->poller.count + 1;
    for (size_t i = 0; i < sandbox->guest.capture.count && !sandbox->network.is_finishing; i++)
        poller_add(&sandbox->poller, sandbox->guest.capture.fds[i], POLLIN);
}

/* The gateway gets the guest's sockets, and if need be is started, when the guest first uses one. */
void network_attend(struct sandbox *sandbox)
{
    struct gateway_link *gateway = &sandbox->gateway;
    bool is_called = false;
    struct error why;

    for (size_t i = 0; i < sandbox->guest.capture.count && !sandbox->network.is_finishing; i++)
        is_called |= poller_ready(&sandbox->poller, sandbox->first_socket_slot + i);
    if (is_called && ((!gateway->started && start_gateway(sandbox, &why) < 0) ||
                      gateway_link_listen(gateway, &sandbox->guest.capture, &why) < 0))
        sandbox_abandon(sandbox, &why);
    if (poller_ready(&sandbox->poller, sandbox->gateway_slot) || clock_is_due(network_deadline(sandbox)))
        network_catch_up(sandbox);
    if (gateway_link_flush(gateway) < 0)
        lose_gateway(sandbox, "could not be reached");
    if (clock_is_due(network_deadline(sandbox)))
        lose_gateway(sandbox, "stopped answering and was ended");
}

uint64_t network_deadline(const struct sandbox *sandbox)
{
    return sandbox->gateway.fd >= 0 ? sandbox->network.deadline_ms : 0;
}

void network_catch_up(struct sandbox *sandbox)
{
    for (int i = 0; i < CATCH_UP_MAX_MESSAGES && hear_gateway(sandbox); i++)
        continue;
}

void network_repeat_notices(struct sandbox *sandbox)
{
    if (sandbox->gateway.fd >= 0 && sandbox->guest.capture.count == 0 && sandbox->gateway.outbox_count == 0)
        message_offer(sandbox->gateway.fd, GATEWAY_REPEAT, SPAN(""));
}

int network_update(struct sandbox *sandbox, struct error *error)
{
    AUTO_MESSAGE struct message update = { .type = GATEWAY_UPDATE };

    /* One that is yet to start gets the spec as it is then. */
    if (!sandbox->gateway.started)
        return 0;
    sandbox->network.updates_sent++;
    if (sandbox->gateway.fd < 0)
        return 0;
    spec_put(&update.body, sandbox->spec, FOR_GATEWAY);
    expect_answer(&sandbox->network, ANSWER_MAX_MS);
    /* One that goes on with the old rules is worse than none. */
    if (gateway_link_send(&sandbox->gateway, &update) < 0)
        lose_gateway(sandbox, "could not be reached");
    return sandbox->is_over ? error_refuse(error, "%s", sandbox->outcome.why.message) : 0;
}

int network_check_update(const struct sandbox *sandbox, uint64_t number, struct error *error)
{
    const struct network_state *network = &sandbox->network;

    if (network->updates_done >= number)
        return 0;
    if (sandbox->gateway.fd >= 0)
        return -EINPROGRESS;
    if (network->loss)
        return error_refuse(error,
                            "the update was not made: the gateway %s, so the network is closed; stop the sandbox, "
                            "repeat the update, and start it again",
                            network->loss);
    if (sandbox->is_over && sandbox->outcome.reason == HUSHBOX_REASON_REFUSED)
        return error_refuse(error, "%s", sandbox->outcome.why.message);
    return error_report(error, -ESRCH, "the sandbox is stopping; start it again");
}

static void tell_patience(struct sandbox *sandbox, enum gateway_patience patience)
{
    AUTO_MESSAGE struct message finish = { .type = GATEWAY_FINISH };

    sandbox->network.is_finishing = true;
    sandbox->network.is_patient = patience == PATIENCE_FULL;
    expect_answer(&sandbox->network, patience == PATIENCE_FULL ? ANSWER_MAX_MS : HASTY_END_MAX_MS);
    buf_add(&finish.body, NUMBER32_BODY(patience));
    if (sandbox->gateway.fd >= 0 && gateway_link_send(&sandbox->gateway, &finish) < 0)
        lose_gateway(sandbox, "could not be reached");
}

void network_finish(struct sandbox *sandbox)
{
    struct network_state *network = &sandbox->network;
    bool is_hasty = sandbox->ending.haste, has_sockets = sandbox->guest.capture.count == 0;

    if (network->is_finishing) {
        if (network->is_patient && is_hasty)
            tell_patience(sandbox, PATIENCE_NONE);
    } else if (!is_hasty && sandbox->tunnel.count && (!has_sockets || sandbox->tunnel.waiting_count)) {
        /* It has yet to get some of the guest's connections. */
        expect_answer(network, ANSWER_MAX_MS);
    } else {
        /* A gateway that never got the sockets has nothing to finish. */
        if (!has_sockets)
            gateway_link_abort(&sandbox->gateway);
        tell_patience(sandbox, is_hasty ? PATIENCE_BRIEF : PATIENCE_FULL);
    }
}

bool network_has_finished(const struct sandbox *sandbox)
{
    return sandbox->network.is_finishing && sandbox->gateway.fd < 0;
}
