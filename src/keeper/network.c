#include "keeper/network.h"

#include "base/clock.h"
#include "base/secret.h"
#include "credential/foreign/given.h"
#include "keeper/provision/provision.h"
#include "keeper/sandbox.h"
#include "store/ca_roots.h"
#include "store/output.h"

/* A guest can make the gateway send messages without end, so only this many are read at a time. */
#define CATCH_UP_MAX_MESSAGES 256
/* How long the gateway may take to apply an update, or be silent at the end. Then it is killed, closing the network. */
#define ANSWER_MAX_MS 10000
#define HASTY_END_MAX_MS 3000
/* A sound gateway has one request for each file at a time. A gateway with this many unread messages gets no more. */
#define OUTBOX_MAX_MESSAGES 64

static int stop_at_proc(void *context, const char *component, const struct stat *status)
{
    (void)context, (void)status;
    return path_within(component, "/proc") ? -ELOOP : 0;
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* Reopens --audit after a rotation. A guest may have left a link, a FIFO or another file's hard link at the path. */
static int open_successor(const struct spec *spec, const struct stat *old, struct error *error)
{
    AUTO_CLOSE int fd = -1;
    struct stat status;
    int r = output_open(spec, OPTION_AUDIT, &fd, error);

    if (r < 0)
        return r;
    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || status.st_nlink != 1)
        return error_refuse(error, "--audit %s is no longer a plain file of its own; remove it",
                            spec_get(spec, OPTION_AUDIT));
    if (status.st_size == 0 && status.st_uid == geteuid())
        fchmod(fd, status.st_mode & old->st_mode & 0666);
    return fd_take(&fd);
}

/* Makes `audit_fd` the file that --audit names now. On failure, warns and keeps the old file. */
static int follow_audit(struct sandbox *sandbox)
{
    const char *path = spec_get(sandbox->spec, OPTION_AUDIT);
    struct stat old, named;
    struct error why;
    char real[PATH_MAX];

    /* A path through /proc, such as /dev/stdout, named the file only in the caller's process. */
    if (sandbox->network.audit_fd < 0 || fstat(sandbox->network.audit_fd, &old) < 0 || !S_ISREG(old.st_mode) ||
        (stat(path, &named) == 0 && is_same_file(&old, &named)) || path_walk(path, real, stop_at_proc, NULL) == -ELOOP)
        return 0;

    int fd = open_successor(sandbox->spec, &old, &why);
    if (fd < 0 && !sandbox->network.has_lost_audit_name)
        clients_warn(sandbox, "%s: %s",
                     old.st_nlink ? "lines still go to the rotated file" : "the audit file has been removed",
                     why.message);
    sandbox->network.has_lost_audit_name = fd < 0;
    if (fd < 0)
        return fd;
    fd_close(&sandbox->network.audit_fd);
    sandbox->network.audit_fd = fd;
    return 0;
}

static int open_host_file(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    struct stat status;

    return fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) ? fd_take(&fd) : -1;
}

static void open_for_gateway(struct sandbox *sandbox, struct span request)
{
    AUTO_MESSAGE struct message answer = { .type = GATEWAY_OPENED };
    struct gateway_opened opened = { .fd = -1 };
    uint32_t which;

    /* Where no answer can be made or sent, the gateway asks again. */
    if (sandbox->network.gateway.outbox_count >= OUTBOX_MAX_MESSAGES || number32_get(request, FILE_HOSTS, &which) < 0)
        return;
    opened.which = which;
    if (which != FILE_AUDIT)
        opened.fd = open_host_file(which == FILE_HOSTS ? PATH_OF_HOSTS : PATH_OF_RESOLV_CONF);
    else if ((opened.failure = follow_audit(sandbox)) == 0 && sandbox->network.audit_fd >= 0 &&
             (opened.fd = fcntl(sandbox->network.audit_fd, F_DUPFD_CLOEXEC, 0)) < 0)
        return;
    gateway_opened_put(&answer, &opened);
    gateway_link_send(&sandbox->network.gateway, &answer);
}

/* If the message cannot be sent, the gateway refuses more, never less. */
void network_tell_given(struct sandbox *sandbox, const struct strv *variables)
{
    struct network_state *network = &sandbox->network;
    AUTO_MESSAGE struct message given = { .type = GATEWAY_GIVEN };

    if (network->gateway.fd < 0 || network->gateway.outbox_count >= OUTBOX_MAX_MESSAGES)
        return;
    wire_put_u64(&given.body, network->given_key.low);
    wire_put_u64(&given.body, network->given_key.high);
    if (variables)
        given_add_variables(&given.body, &network->given_key, variables);
    else
        given_add_spec(&given.body, &network->given_key, sandbox->spec);
    gateway_link_send(&network->gateway, &given);
}

/* A gateway for secrets starts before the keeper wipes what the guest was given. */
static int start_gateway(struct sandbox *sandbox, struct error *error)
{
    struct network_state *network = &sandbox->network;
    int r = random_fill(&network->given_key, sizeof(network->given_key));

    if (r < 0)
        return error_set(error, r, "make a key for the gateway");
    follow_audit(sandbox);
    if ((r = gateway_link_start(&network->gateway, sandbox->spec, network->audit_fd, error)) == 0 &&
        sandbox->spec->policy.has_had_secret)
        network_tell_given(sandbox, NULL);
    return r;
}

/*
 * The gateway takes about as long to make the CA as a client takes to load, so a command does not wait for it: only
 * opening a trust file does. But if there is a CA file that the gateway may refuse, or that a guest can write, no
 * command starts until the gateway has sent the trust files.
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
    sandbox->network.awaits_trust = sandbox->guest.takes_promises && !may_refuse_roots && !spec->storage.is_named;
    if (sandbox->network.awaits_trust) {
        provision_promise_trust(&sandbox->channel);
        return 0;
    }
    if ((r = start_gateway(sandbox, error)) < 0 ||
        (r = gateway_link_await_trust(&sandbox->network.gateway, &trust, error)) < 0)
        return r;
    r = provision_trust(buf_span(&trust.body), &sandbox->channel);
    return r < 0 ? error_set(error, r, "read the gateway's certificates") : 0;
}

int network_keep_promise(struct sandbox *sandbox, struct error *error)
{
    return sandbox->network.awaits_trust ? start_gateway(sandbox, error) : 0;
}

/* Reports an upload that did not arrive. The failure replaces the command's own status, which would hide it. */
static void note_undelivered(struct sandbox *sandbox, const struct error *why)
{
    if (!sandbox->life.has_outcome || sandbox->life.outcome.reason == HUSHBOX_REASON_EXITED)
        life_overrule(&sandbox->life, &(struct outcome){ HUSHBOX_REASON_REFUSED, HUSHBOX_EXIT_REFUSED, *why });
    else
        clients_warn(sandbox, "%s", why->message);
}

static void lose_gateway(struct sandbox *sandbox, const char *how)
{
    static const struct error unborn = { "the gateway did not start; run 'hushbox doctor', or install hushbox again" };
    struct network_state *network = &sandbox->network;
    bool has_tunnel = sandbox->guest.capture.count == 0;
    struct error why;

    gateway_link_end(&network->gateway);
    capture_free(&sandbox->guest.capture);
    network->loss = how;
    error_format(&why, 0, "the gateway %s, so what the guest sent last may not have arrived; send it again", how);
    if (network->awaits_trust)
        loop_abandon(sandbox, &unborn);
    else if (has_tunnel &&
             (network->has_uploads || (life_is_ending(&sandbox->life) && clock_is_due(network->deadline_ms))))
        note_undelivered(sandbox, &why);
    else
        clients_warn(sandbox, "the gateway %s, so the network is closed; %s", how,
                     sandbox->spec->storage.is_named ? "stop the sandbox and start it again" : "run the command again");
}

static void expect_answer(struct network_state *network, uint64_t patience_ms)
{
    network->deadline_ms = clock_earlier(network->deadline_ms, clock_now_ms() + patience_ms);
}

/* Renews the gateway's deadline after an answer. A gateway that has been told to hurry cannot put off its end. */
static void note_answer(struct sandbox *sandbox)
{
    struct network_state *network = &sandbox->network;

    if (sandbox->life.haste && !logins_are_refreshing(sandbox))
        return;
    network->deadline_ms = 0;
    if ((life_is_ending(&sandbox->life) && !logins_are_refreshing(sandbox)) ||
        network->updates_done < network->updates_sent)
        expect_answer(network, ANSWER_MAX_MS);
}

/* Handles one message from the gateway. Returns whether there may be more. */
static bool hear_gateway(struct sandbox *sandbox)
{
    struct network_state *network = &sandbox->network;
    AUTO_MESSAGE struct message message = { 0 };
    int r = network->gateway.fd < 0 ? -EAGAIN : gateway_link_receive(&network->gateway, &message);
    struct error why;

    if (r == -EAGAIN)
        return false;
    if (r < 0) {
        lose_gateway(sandbox, "has died");
    } else if (message.type == GATEWAY_TRUST && network->awaits_trust) {
        network->awaits_trust = false;
        provision_trust(buf_span(&message.body), &sandbox->channel);
    } else if (message.type == GATEWAY_NOTICE || message.type == GATEWAY_WARNING) {
        clients_tell(sandbox, message.type == GATEWAY_NOTICE ? HUSHBOX_EVENT_NOTICE : HUSHBOX_EVENT_WARNING, "%s",
                     buf_string(&message.body));
    } else if (message.type == GATEWAY_OPEN) {
        open_for_gateway(sandbox, buf_span(&message.body));
    } else if (message.type == GATEWAY_LOGIN_ASK) {
        if (!logins_take_ask(sandbox, buf_span(&message.body)))
            gateway_link_abort(&network->gateway);
    } else if (message.type == GATEWAY_LEARNED) {
        records_learn(&sandbox->records, buf_span(&message.body));
    } else if (message.type == GATEWAY_UPDATED && network->updates_done < network->updates_sent) {
        network->updates_done++;
        note_answer(sandbox);
    } else if (message.type == GATEWAY_WAITING && network->phase != NETWORK_OPEN) {
        network->has_uploads = true;
        if (network->updates_done == network->updates_sent)
            note_answer(sandbox);
    } else if (message.type == GATEWAY_UNDELIVERED && network->phase != NETWORK_OPEN) {
        error_format(&why, 0, "%s%s%s", buf_string(&message.body), sandbox->life.haste ? ", as " : "",
                     sandbox->life.haste ? sandbox->life.haste : "");
        note_undelivered(sandbox, &why);
    } else {
        if (message.type == GATEWAY_FATAL) {
            error_format(&why, 0, "%s", buf_string(&message.body));
            loop_abandon(sandbox, &why);
        }
        if (message.type != GATEWAY_FATAL || !logins_are_refreshing(sandbox))
            gateway_link_abort(&network->gateway);
    }
    return true;
}

static uint64_t deadline(const struct sandbox *sandbox)
{
    return sandbox->network.gateway.fd >= 0 ? sandbox->network.deadline_ms : 0;
}

static void watch(struct sandbox *sandbox)
{
    sandbox->network.gateway_slot = poller_add(&sandbox->poller, sandbox->network.gateway.fd,
                                               sandbox->network.gateway.outbox_count ? POLLIN | POLLOUT : POLLIN);
    sandbox->network.first_socket_slot = sandbox->poller.count + 1;
    for (size_t i = 0; i < sandbox->guest.capture.count && sandbox->network.phase == NETWORK_OPEN; i++)
        poller_add(&sandbox->poller, sandbox->guest.capture.fds[i], POLLIN);
}

/* The gateway gets the guest's sockets when the guest first uses one, and is started then if it is not yet running. */
static void call_gateway(struct sandbox *sandbox)
{
    struct gateway_link *gateway = &sandbox->network.gateway;
    struct error why;

    if ((!gateway->started && start_gateway(sandbox, &why) < 0) ||
        gateway_link_listen(gateway, &sandbox->guest.capture, &why) < 0)
        loop_abandon(sandbox, &why);
}

void network_hand_over(struct sandbox *sandbox, struct message *message)
{
    struct gateway_link *gateway = &sandbox->network.gateway;

    if (sandbox->network.phase != NETWORK_OPEN)
        return;
    if (sandbox->guest.capture.count)
        call_gateway(sandbox);
    if (gateway->fd >= 0 && gateway->outbox_count < OUTBOX_MAX_MESSAGES && gateway_link_send(gateway, message) < 0)
        lose_gateway(sandbox, "could not be reached");
}

static void attend(struct sandbox *sandbox)
{
    struct gateway_link *gateway = &sandbox->network.gateway;
    bool is_called = false;

    for (size_t i = 0; i < sandbox->guest.capture.count && sandbox->network.phase == NETWORK_OPEN; i++)
        is_called |= poller_ready(&sandbox->poller, sandbox->network.first_socket_slot + i);
    if (is_called)
        call_gateway(sandbox);
    if (poller_ready(&sandbox->poller, sandbox->network.gateway_slot) || clock_is_due(deadline(sandbox)))
        network_catch_up(sandbox);
    if (gateway_link_flush(gateway) < 0)
        lose_gateway(sandbox, "could not be reached");
    if (clock_is_due(deadline(sandbox)))
        lose_gateway(sandbox, "stopped answering and was ended");
}

void network_catch_up(struct sandbox *sandbox)
{
    for (int i = 0; i < CATCH_UP_MAX_MESSAGES && hear_gateway(sandbox); i++)
        continue;
}

void network_repeat_notices(struct sandbox *sandbox)
{
    if (sandbox->network.gateway.fd >= 0 && sandbox->guest.capture.count == 0 &&
        sandbox->network.gateway.outbox_count == 0)
        message_offer(sandbox->network.gateway.fd, GATEWAY_REPEAT, SPAN(""));
}

int network_update(struct sandbox *sandbox, struct error *error)
{
    AUTO_MESSAGE struct message update = { .type = GATEWAY_UPDATE };

    /* A gateway that is yet to start gets the spec as it is then. */
    if (!sandbox->network.gateway.started)
        return 0;
    sandbox->network.updates_sent++;
    if (sandbox->network.gateway.fd < 0)
        return 0;
    network_tell_given(sandbox, NULL);
    spec_put(&update.body, sandbox->spec, FOR_GATEWAY);
    expect_answer(&sandbox->network, ANSWER_MAX_MS);
    /* A gateway that goes on with the old rules is worse than none. */
    if (gateway_link_send(&sandbox->network.gateway, &update) < 0)
        lose_gateway(sandbox, "could not be reached");
    return sandbox->life.was_aborted ? error_refuse(error, "%s", sandbox->life.outcome.why.message) : 0;
}

int network_check_update(const struct sandbox *sandbox, uint64_t number, struct error *error)
{
    const struct network_state *network = &sandbox->network;

    if (network->updates_done >= number)
        return 0;
    if (network->gateway.fd >= 0)
        return -EINPROGRESS;
    if (network->loss)
        return error_refuse(error,
                            "the update was not made: the gateway %s, so the network is closed; stop the sandbox, "
                            "repeat the update, and start it again",
                            network->loss);
    if (sandbox->life.was_aborted && sandbox->life.outcome.reason == HUSHBOX_REASON_REFUSED)
        return error_refuse(error, "%s", sandbox->life.outcome.why.message);
    return error_report(error, -ESRCH, "the sandbox is stopping; start it again");
}

static void tell_patience(struct sandbox *sandbox, enum gateway_patience patience)
{
    AUTO_MESSAGE struct message finish = { .type = GATEWAY_FINISH };

    sandbox->network.phase = patience == PATIENCE_FULL ? NETWORK_FINISHING : NETWORK_HURRIED;
    expect_answer(&sandbox->network, patience == PATIENCE_FULL ? ANSWER_MAX_MS : HASTY_END_MAX_MS);
    buf_add(&finish.body, NUMBER32_BODY(patience));
    if (sandbox->network.gateway.fd >= 0 && gateway_link_send(&sandbox->network.gateway, &finish) < 0)
        lose_gateway(sandbox, "could not be reached");
}

void network_finish(struct sandbox *sandbox)
{
    struct network_state *network = &sandbox->network;
    bool is_hasty = sandbox->life.haste, has_sockets = sandbox->guest.capture.count == 0;

    if (logins_are_refreshing(sandbox))
        return;
    if (network->phase != NETWORK_OPEN) {
        if (network->phase == NETWORK_FINISHING && is_hasty)
            tell_patience(sandbox, PATIENCE_NONE);
    } else if (!is_hasty && sandbox->tunnel.count && (!has_sockets || sandbox->tunnel.waiting_count)) {
        /* The gateway has yet to get some of the guest's connections. */
        expect_answer(network, ANSWER_MAX_MS);
    } else {
        /* A gateway that never got the sockets has nothing to finish. */
        if (!has_sockets)
            gateway_link_abort(&network->gateway);
        tell_patience(sandbox, is_hasty ? PATIENCE_BRIEF : PATIENCE_FULL);
    }
}

bool network_has_finished(struct sandbox *sandbox)
{
    return sandbox->network.phase != NETWORK_OPEN && sandbox->network.gateway.fd < 0;
}

static void end_gateway(struct sandbox *sandbox)
{
    gateway_link_end(&sandbox->network.gateway);
}

const struct loop_part network_part = {
    .until = LIFE_LOGGING, .watch = watch, .deadline = deadline, .attend = attend, .close = end_gateway
};

void network_free(struct network_state *network)
{
    gateway_link_end(&network->gateway);
    fd_close(&network->audit_fd);
}
