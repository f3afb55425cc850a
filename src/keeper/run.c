/* One command in a fresh sandbox, from the start to the report of how it ended. */
#include "base/clock.h"
#include "base/fd.h"
#include "keeper/backend/backend.h"
#include "keeper/gateway_link.h"
#include "keeper/learn.h"
#include "keeper/provision.h"
#include "keeper/requests.h"
#include "store/output.h"

#include <signal.h>

#define COMMAND_ID 1
/* Between SIGTERM and the end of the sandbox, when --timeout runs out. */
#define TIMEOUT_GRACE_MS 2000

struct run {
    struct spec *spec;
    const struct backend *backend;
    struct guest guest;
    struct channel channel;
    struct gateway_link gateway;
    struct poller poller;
    struct strv learned;
    int control_fd, status_fd, audit_fd, learn_fd;

    uint64_t deadline_ms, next_attention_ms;
    bool awaits_trust, greeted, timed_out, caller_gone;
    bool abandoned; /* it ends now, without waiting for the rest of its output */

    bool ended;
    int exit_code;
    enum hushbox_reason reason;
    struct error why;
};

static void send_event(const struct run *run, enum hushbox_event_kind kind, const char *text)
{
    AUTO_BUF struct buf body = { 0 };
    struct error plain;

    error_format(&plain, 0, "%s", text);
    wire_put_u8(&body, (uint8_t)kind);
    wire_put_u8(&body, (uint8_t)run->exit_code);
    wire_put_u8(&body, (uint8_t)run->reason);
    buf_add_string(&body, plain.message);
    /* A caller that does not listen must not be able to hold up a timeout. */
    if (run->guest.state)
        message_offer(run->control_fd, CONTROL_EVENT, buf_span(&body));
    else
        message_send(run->control_fd, CONTROL_EVENT, buf_span(&body), NULL, 0);
}

static void send_guest_notes(struct run *run)
{
    for (size_t i = 0; i < run->guest.notices.count; i++)
        send_event(run, HUSHBOX_EVENT_NOTICE, run->guest.notices.items[i]);
    for (size_t i = 0; i < run->guest.warnings.count; i++)
        send_event(run, HUSHBOX_EVENT_WARNING, run->guest.warnings.items[i]);
    strv_free(&run->guest.notices);
    strv_free(&run->guest.warnings);
}

static void conclude(struct run *run, enum hushbox_reason reason, int exit_code)
{
    run->ended = true;
    run->reason = reason;
    run->exit_code = exit_code;
}

/* Ends it for the reason in `why`. */
static void abandon(struct run *run)
{
    run->abandoned = true;
    conclude(run, HUSHBOX_REASON_REFUSED, HUSHBOX_EXIT_REFUSED);
}

static void send_signal(struct run *run, uint32_t number)
{
    AUTO_BUF struct buf body = { 0 };

    wire_put_u32(&body, number);
    channel_send(&run->channel, FRAME_SIGNAL, COMMAND_ID, buf_span(&body));
}

static void explain_failure(struct run *run, uint32_t stage, int code)
{
    const char *name = run->spec->command.count ? run->spec->command.items[0] : "sh";

    conclude(run, HUSHBOX_REASON_REFUSED, HUSHBOX_EXIT_REFUSED);
    if (stage == STAGE_FOLDER) {
        error_format(&run->why, -code, "start in %s; give -w a folder that the guest has", run->guest.folder);
    } else if (stage != STAGE_EXEC) {
        error_format(&run->why, -code, "start the command");
    } else if (code == ENOENT) {
        run->exit_code = HUSHBOX_EXIT_NOT_FOUND;
        error_format(&run->why, 0, "%s: not found in the sandbox; %s", name,
                     strchr(name, ' ') ? "for a shell line, run: sh -c '...'"
                                       : "if it or its interpreter is on the host, share that with --show PATH");
    } else {
        run->exit_code = HUSHBOX_EXIT_CANNOT_RUN;
        error_format(&run->why, -code, "run %s", name);
    }
}

static int handle_frame(struct run *run, const struct frame *frame)
{
    struct reader reader = reader_of(frame->body);

    if (frame->type == FRAME_HELLO && !run->greeted) {
        run->greeted = true;
        return wire_get_u32(&reader) == CHANNEL_VERSION ? 0 : -EPROTO;
    }
    if (!run->greeted || frame->id != COMMAND_ID || run->ended)
        return -EPROTO;
    if (frame->type == FRAME_STOPPED) {
        send_event(run, HUSHBOX_EVENT_STOPPED, "");
    } else if (frame->type == FRAME_FAILED) {
        uint32_t stage = wire_get_u32(&reader);

        explain_failure(run, stage, (int)(wire_get_u32(&reader) & 0xfff));
        run->abandoned = true;
    } else if (frame->type == FRAME_EXITED) {
        bool by_signal = wire_get_u8(&reader);
        int number = wire_get_u8(&reader);

        conclude(run, by_signal ? HUSHBOX_REASON_SIGNAL : HUSHBOX_REASON_EXITED, by_signal ? 128 | number : number);
        run->deadline_ms = 0;
    } else {
        return -EPROTO;
    }
    return reader.failed ? -EPROTO : 0;
}

static void handle_caller(struct run *run)
{
    AUTO_MESSAGE struct message message = { 0 };

    if (message_receive(run->control_fd, &message) < 0) {
        run->caller_gone = run->abandoned = true;
        if (!run->ended)
            conclude(run, HUSHBOX_REASON_SIGNAL, 128 + SIGKILL);
    } else if (message.type == CONTROL_SIGNAL || message.type == CONTROL_RESIZE) {
        channel_send(&run->channel, message.type == CONTROL_SIGNAL ? FRAME_SIGNAL : FRAME_RESIZE, COMMAND_ID,
                     buf_span(&message.body));
    }
}

static void handle_gateway(struct run *run)
{
    AUTO_MESSAGE struct message message = { 0 };

    if (gateway_link_receive(&run->gateway, &message) < 0) {
        if (run->awaits_trust) {
            error_format(&run->why, 0, "the gateway did not start; run 'hushbox doctor', or install hushbox again");
            abandon(run);
        } else {
            send_event(run, HUSHBOX_EVENT_WARNING,
                       "the gateway has died, so the network is closed; run the command again");
        }
        gateway_link_end(&run->gateway);
        capture_free(&run->guest.capture);
    } else if (message.type == GATEWAY_TRUST && run->awaits_trust) {
        run->awaits_trust = false;
        provision_trust(buf_span(&message.body), &run->channel);
    } else if (message.type == GATEWAY_NOTICE || message.type == GATEWAY_WARNING) {
        send_event(run, message.type == GATEWAY_NOTICE ? HUSHBOX_EVENT_NOTICE : HUSHBOX_EVENT_WARNING,
                   buf_string(&message.body));
    } else if (message.type == GATEWAY_LEARNED) {
        learn_add(&run->learned, buf_span(&message.body));
    } else {
        if (message.type == GATEWAY_FATAL) {
            error_format(&run->why, 0, "%s", buf_string(&message.body));
            abandon(run);
        }
        gateway_link_end(&run->gateway);
    }
}

/* The gateway gets the guest's sockets, and if need be is started, when the guest first uses one. */
static void start_gateway_if_called(struct run *run, poller_slot first_slot)
{
    bool called = false;

    for (size_t i = 0; i < run->guest.capture.count; i++)
        called |= poller_ready(&run->poller, first_slot + i);
    if (called &&
        ((!run->gateway.started && gateway_link_start(&run->gateway, run->spec, run->audit_fd, &run->why) < 0) ||
         gateway_link_listen(&run->gateway, &run->guest.capture, &run->why) < 0))
        abandon(run);
}

static void handle_deadline(struct run *run)
{
    if (run->timed_out) {
        run->abandoned = true;
        return;
    }
    run->timed_out = true;
    run->deadline_ms = clock_now_ms() + TIMEOUT_GRACE_MS;
    send_signal(run, SIGTERM);
    send_signal(run, SIGCONT);
}

static void attend(struct run *run)
{
    uint64_t interval_ms = run->guest.attention_interval_ms;

    run->next_attention_ms = interval_ms ? clock_now_ms() + interval_ms : 0;
    if (run->backend->attend(&run->guest, &run->why) < 0)
        abandon(run);
    send_guest_notes(run);
}

static bool is_due(uint64_t deadline_ms)
{
    return deadline_ms && clock_now_ms() >= deadline_ms;
}

static int turn(struct run *run)
{
    struct poller *poller = &run->poller;
    struct frame frame;
    int r = channel_flush(&run->channel);

    poller_begin(poller);
    channel_watch(&run->channel, poller);
    poller_slot caller = poller_add(poller, run->control_fd, POLLIN);
    poller_slot gateway = poller_add(poller, run->gateway.fd, POLLIN);
    poller_slot attention = poller_add(poller, run->guest.attention_fd, POLLIN);
    poller_slot first_socket = poller->count + 1;
    for (size_t i = 0; i < run->guest.capture.count; i++)
        poller_add(poller, run->guest.capture.fds[i], POLLIN);
    if (r < 0 || (r = poller_wait(poller, clock_earlier(run->deadline_ms, run->next_attention_ms))) < 0)
        return r;

    if (poller_ready(poller, attention) || is_due(run->next_attention_ms))
        attend(run);
    channel_transfer(&run->channel, poller);
    start_gateway_if_called(run, first_socket);
    if (poller_ready(poller, gateway))
        handle_gateway(run);
    if (poller_ready(poller, caller))
        handle_caller(run);
    while (!run->abandoned && (r = channel_next(&run->channel, &frame)) > 0 && (r = handle_frame(run, &frame)) == 0)
        continue;
    if (is_due(run->deadline_ms))
        handle_deadline(run);
    return r;
}

static bool has_output(const struct run *run)
{
    return channel_has_stream(&run->channel, COMMAND_ID + STDOUT_FILENO) ||
           channel_has_stream(&run->channel, COMMAND_ID + STDERR_FILENO);
}

static void judge(struct run *run, int channel_error)
{
    uint64_t kills = run->backend->memory_kills(&run->guest);

    if (run->ended && run->reason == HUSHBOX_REASON_REFUSED && !kills)
        return;
    if (run->timed_out) {
        error_format(&run->why, 0, "--timeout %s ran out, so the command was ended",
                     spec_get(run->spec, OPTION_TIMEOUT));
        conclude(run, HUSHBOX_REASON_TIMEOUT, HUSHBOX_EXIT_TIMEOUT);
    } else if (kills && (!run->ended || run->exit_code == 128 + SIGKILL)) {
        error_format(&run->why, 0, "the command was killed for using more memory than --memory %s; raise it",
                     spec_get(run->spec, OPTION_MEMORY));
        conclude(run, HUSHBOX_REASON_MEMORY, 128 + SIGKILL);
    } else if (kills) {
        strv_printf(&run->guest.warnings, "a process of the command was killed for using more memory than --memory %s",
                    spec_get(run->spec, OPTION_MEMORY));
    } else if (!run->ended) {
        error_format(&run->why, channel_error == -EPIPE ? 0 : channel_error, "%s",
                     channel_error == -EPIPE ? "the sandbox was killed from outside, or ran out of memory"
                                             : "go on talking to the sandbox");
        abandon(run);
    }
}

static void write_records(struct run *run)
{
    AUTO_BUF struct buf config = { 0 };
    int r;

    if (run->learn_fd >= 0) {
        learn_render(run->spec, &run->learned, &config);
        if ((r = config.failed ? -ENOMEM : output_replace(run->learn_fd, buf_span(&config))) < 0)
            strv_printf(&run->guest.warnings, "cannot write the --learn file: %s", strerror(-r));
    }
    if (run->status_fd >= 0 && (r = output_write_status(run->status_fd, run->exit_code, run->reason)) < 0)
        strv_printf(&run->guest.warnings, "cannot write the --status-file: %s", strerror(-r));
}

/* What a guest wrote before it was cut off still belongs to the caller. */
static void deliver_output(struct run *run)
{
    run->channel.peer_gone = true;
    channel_finish_sink(&run->channel, COMMAND_ID + STDOUT_FILENO);
    channel_finish_sink(&run->channel, COMMAND_ID + STDERR_FILENO);
    while (!run->caller_gone && has_output(run)) {
        poller_begin(&run->poller);
        channel_watch(&run->channel, &run->poller);
        poller_slot caller = poller_add(&run->poller, run->control_fd, POLLIN);
        if (poller_wait(&run->poller, 0) < 0)
            return;
        channel_transfer(&run->channel, &run->poller);
        if (poller_ready(&run->poller, caller))
            handle_caller(run);
    }
}

static void supervise(struct run *run)
{
    int r = 0;

    while (r >= 0 && !run->abandoned && !(run->ended && !has_output(run)))
        r = turn(run);
    judge(run, r);
    /* A gateway that never got the sockets has nothing to finish. */
    if (run->guest.capture.count)
        gateway_link_abort(&run->gateway);
    else if (run->gateway.fd >= 0)
        message_send(run->gateway.fd, GATEWAY_FINISH, SPAN(""), NULL, 0);
    guest_destroy(&run->guest, run->backend);
    while (run->gateway.fd >= 0)
        handle_gateway(run);
    write_records(run);
    send_guest_notes(run);
    send_event(run, HUSHBOX_EVENT_ENDED, run->why.message);
    deliver_output(run);
}

static int check_network(struct run *run, struct error *error)
{
    const struct policy *policy = &run->spec->policy;
    int refusal = run->guest.capture.redirect_errno;

    for (size_t i = 0; refusal && i < policy->rule_count; i++)
        if (policy->rules[i].role != ROLE_DENY && policy->rules[i].udp && policy->rules[i].kind != RULE_HOST)
            return error_refuse(error,
                                "the rule '%s' needs nftables, which this kernel refuses (%s); load the modules "
                                "nft_redir and nft_chain_nat, or leave it out",
                                policy->rules[i].text, strerror(refusal));
    if (refusal && policy->rule_count)
        strv_printf(&run->guest.warnings,
                    "this kernel refuses nftables (%s), so only programs that obey HTTPS_PROXY "
                    "can reach the allowed hosts",
                    strerror(refusal));
    return 0;
}

static int start_command(struct run *run, struct span start_options, int *stream_fds, struct error *error)
{
    AUTO_STRV struct strv environment = { 0 };
    AUTO_BUF struct buf body = { 0 };
    struct reader reader = reader_of(start_options);
    uint32_t asked = wire_get_u32(&reader);
    struct strv *command = &run->spec->command;
    int r;

    if ((r = provision_guest(&run->guest, &run->channel, &environment)) < 0 ||
        (r = channel_add_source(&run->channel, COMMAND_ID, fd_take(&stream_fds[STDIN_FILENO]))) < 0 ||
        (r = channel_add_sink(&run->channel, COMMAND_ID + STDOUT_FILENO, fd_take(&stream_fds[STDOUT_FILENO]))) < 0 ||
        (r = channel_add_sink(&run->channel, COMMAND_ID + STDERR_FILENO, fd_take(&stream_fds[STDERR_FILENO]))) < 0)
        return error_set(error, r, "prepare the command");
    spec_forget_guest_values(run->spec);
    wire_put_strv(&body, &environment);
    channel_send(&run->channel, FRAME_ENVIRONMENT, COMMAND_ID, buf_span(&body));

    if (command->count == 0)
        strv_add(command, span_of(path_exists_in("/bin", "bash") ? "/bin/bash" : "/bin/sh"));
    buf_clear(&body);
    wire_put_strv(&body, command);
    wire_put_blob(&body, span_of(run->guest.folder));
    wire_put_u32(&body, EXEC_LAST | (asked & HUSHBOX_TERMINAL ? EXEC_TERMINAL : 0) |
                            (asked & HUSHBOX_MERGE_STDERR ? EXEC_MERGE_STDERR : 0));
    buf_add(&body, reader.rest);
    channel_send(&run->channel, FRAME_EXEC, COMMAND_ID, buf_span(&body));
    return body.failed || channel_flush(&run->channel) < 0 ? error_memory(error) : 0;
}

/*
 * The gateway takes about as long to make the CA as a client takes to load, so the command does not wait for it: only
 * opening one of these files does. With --upstream-ca, which the gateway may refuse, nothing starts before it has.
 */
static int give_trust(struct run *run, struct error *error)
{
    static const char *const names[] = { GUEST_FILE_BUNDLE, GUEST_FILE_CA, GUEST_FILE_JAVA_TRUST };
    AUTO_MESSAGE struct message trust = { 0 };
    int r;

    if (!spec_needs_trust_files(run->spec))
        return 0;
    run->awaits_trust = run->guest.takes_promises && !spec_get(run->spec, OPTION_UPSTREAM_CA);
    for (size_t i = 0; run->awaits_trust && i < COUNT(names); i++)
        channel_send(&run->channel, FRAME_PROMISE, 0, span_of(names[i]));
    if ((r = gateway_link_start(&run->gateway, run->spec, run->audit_fd, error)) < 0 || run->awaits_trust ||
        (r = gateway_link_await_trust(&run->gateway, &trust, error)) < 0)
        return r;
    r = provision_trust(buf_span(&trust.body), &run->channel);
    return r < 0 ? error_set(error, r, "read the gateway's certificates") : 0;
}

static int start_guest(struct run *run, struct error *error)
{
    int r;

    if ((r = backend_choose(run->spec, &run->backend, error)) < 0 ||
        (r = run->backend->plan(&run->guest, true, error)) < 0 || (r = run->backend->start(&run->guest, error)) < 0 ||
        (r = check_network(run, error)) < 0)
        return r;
    if ((r = channel_init(&run->channel, fd_take(&run->guest.channel_fd), CHANNEL_CHUNK_BYTES)) < 0)
        return error_set(error, r, "open the channel");
    return give_trust(run, error);
}

static void run_free(struct run *run)
{
    guest_destroy(&run->guest, run->backend);
    guest_free(&run->guest);
    gateway_link_end(&run->gateway);
    channel_free(&run->channel);
    poller_free(&run->poller);
    strv_free(&run->learned);
    fd_close(&run->status_fd);
    fd_close(&run->audit_fd);
    fd_close(&run->learn_fd);
}

/* The files follow the three streams, each only if its option is set. */
static int take_file(const struct spec *spec, enum option_id id, struct message *request, size_t *next)
{
    return spec_get(spec, id) && *next < request->fd_count ? fd_take(&request->fds[(*next)++]) : -1;
}

int keeper_run(int control_fd, struct spec *spec, struct message *request, struct reader *rest, struct error *error)
{
    AUTO(run_free)
    struct run run = {
        .spec = spec,
        .control_fd = control_fd,
        .channel.fd = -1,
        .gateway = GATEWAY_LINK_INIT,
    };
    char start_options[8];
    size_t next_fd = 3;
    int r;

    guest_init(&run.guest, spec);
    run.status_fd = take_file(spec, OPTION_STATUS_FILE, request, &next_fd);
    run.audit_fd = take_file(spec, OPTION_AUDIT, request, &next_fd);
    run.learn_fd = take_file(spec, OPTION_LEARN, request, &next_fd);
    if (request->fd_count != next_fd || rest->rest.len != sizeof(start_options))
        return error_set(error, -EPROTO, "read the request");
    memcpy(start_options, rest->rest.data, sizeof(start_options));
    /* It holds the values, and a backend may fork. */
    buf_free(&request->body);

    if ((r = start_guest(&run, error)) < 0 ||
        (r = start_command(&run, span_make(start_options, sizeof(start_options)), request->fds, error)) < 0 ||
        (r = run.backend->await_start(&run.guest, error)) < 0)
        return r;
    if (spec->limits.timeout_ms)
        run.deadline_ms = clock_now_ms() + spec->limits.timeout_ms;
    if (run.guest.attention_interval_ms)
        run.next_attention_ms = clock_now_ms();
    message_send(control_fd, CONTROL_STARTED, SPAN(""), NULL, 0);
    for (size_t i = 0; i < spec->warnings.count; i++)
        send_event(&run, HUSHBOX_EVENT_WARNING, spec->warnings.items[i]);
    send_guest_notes(&run);
    supervise(&run);
    return 0;
}
