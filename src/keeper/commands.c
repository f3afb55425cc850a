/* The commands in a sandbox: its main one, with which it ends, and those of exec. */
#include "base/clock.h"
#include "credential/variables.h"
#include "keeper/sandbox.h"

#include <signal.h>

static void command_free(struct sandbox *sandbox, struct command *command)
{
    LIST_REMOVE(command, entry);
    sandbox->command_count--;
    if (command->client)
        command->client->command = NULL;
    free(command->program);
    free(command->folder);
    free(command->user);
    free(command->timeout);
    free(command);
}

void command_kill(struct sandbox *sandbox, uint32_t id)
{
    channel_send(&sandbox->channel, FRAME_SIGNAL, id, NUMBER32_BODY(SIGKILL));
}

/* A builtin ends with its streams, and may have something to put right first. */
static bool dies_with_client(const struct command *command)
{
    return (command->launch_flags & (LAUNCH_STREAMS | LAUNCH_BUILTIN)) == LAUNCH_STREAMS;
}

/* As in Docker: another entrypoint drops the image's arguments too, and exec has neither. */
static void choose_words(const struct spec *spec, const struct spec *options, struct strv *argv)
{
    const char *entrypoint = spec_get(options, OPTION_ENTRYPOINT);

    if (entrypoint && entrypoint[0])
        strv_add(argv, span_of(entrypoint));
    if (options == spec && !entrypoint)
        strv_get_all(&spec->storage.image, "entrypoint", argv);
    if (options == spec && !entrypoint && options->command.count == 0)
        strv_get_all(&spec->storage.image, "cmd", argv);
    strv_add_all(argv, &options->command);
}

static bool wants_terminal(const struct spec *options, const struct control_launch *launch)
{
    return launch->flags & LAUNCH_STREAMS ? launch->start_flags & HUSHBOX_TERMINAL : spec_is_on(options, OPTION_TTY);
}

/* A shell with nothing to read exits with 0, which would pass for the success of a command that never ran. */
static int check_shell(const struct guest *guest, const struct spec *options, const struct control_launch *launch,
                       struct error *error)
{
    const struct spec *spec = guest->spec;
    bool is_for_image = options == spec && spec->storage.has_root && !spec_get(spec, OPTION_ENTRYPOINT);
    bool keeps_input = spec_is_on(options, OPTION_INTERACTIVE);

    if (wants_terminal(options, launch))
        return 0;
    if (is_for_image && guest_has(guest, BACKEND_NEEDS_COMMAND))
        return error_refuse(error, "%s", guest->confined_by->wording.no_command);
    if (is_for_image && !keeps_input)
        return error_refuse(error, "the image has no entrypoint or command, so there is nothing to run; name one "
                                   "after '--', such as sh");
    if (!(launch->flags & LAUNCH_STREAMS) && !keeps_input)
        return error_refuse(error, "there is no command, and a detached shell would have no input; name one after "
                                   "'--'");
    return 0;
}

int commands_check_main(const struct sandbox *sandbox, struct error *error)
{
    const struct spec *spec = sandbox->spec;
    const char *entrypoint = spec_get(spec, OPTION_ENTRYPOINT);

    if (!(sandbox->launch.flags & LAUNCH_COMMAND) || !guest_has(&sandbox->guest, BACKEND_NEEDS_COMMAND) ||
        spec->command.count || (entrypoint && entrypoint[0]))
        return 0;
    return check_shell(&sandbox->guest, spec, &sandbox->launch, error);
}

static int choose_command(const struct sandbox *sandbox, const struct spec *options,
                          const struct control_launch *launch, struct strv *argv, struct error *error)
{
    const struct spec *spec = sandbox->spec;

    choose_words(spec, options, argv);
    if (argv->count || argv->failed)
        return 0;
    strv_add(argv, span_of(!spec->storage.has_root && path_exists_in("/bin", "bash") ? "/bin/bash" : "/bin/sh"));
    return check_shell(&sandbox->guest, options, launch, error);
}

static int add_variables(const struct spec *spec, const struct strv *variables, struct strv *out, struct error *error)
{
    int r = 0;

    for (size_t i = 0; i < variables->count && r == 0; i++) {
        struct span value = span_of(variables->items[i]), name = span_next(&value, '=');

        if (!variables_find_secret(spec, name))
            r = variables_give(spec, name, value, out, error);
    }
    return r;
}

static int check_former(const struct guest *guest, const struct strv *texts, bool are_variables, struct error *error)
{
    for (size_t i = 0; i < texts->count; i++) {
        struct span text = span_of(texts->items[i]), name = are_variables ? span_next(&text, '=') : SPAN("the command");
        const struct spec_secret *held = variables_find_held(&guest->former, text, false);

        if (held && !(are_variables && variables_find_secret(guest->spec, name)))
            return error_refuse(error, "%.*s contains a former value of %s, which may still be valid; leave it out",
                                SPAN_ARG(name), held->name);
    }
    return 0;
}

/* The library has checked the sandbox's own command and variables. Those of an exec meet the values only here. */
static int choose_variables(const struct sandbox *sandbox, const struct command *command, const struct spec *options,
                            struct strv *out, struct error *error)
{
    int r = add_variables(sandbox->spec, &options->inherited, out, error);

    strv_set(out, SPAN("PWD"), span_of(command->folder));
    strv_set_all(out, &sandbox->environment);
    if (r < 0 || command->is_main || (r = variables_check_command(sandbox->spec, &options->command, error)) < 0 ||
        (r = variables_check_options(sandbox->spec, options, error)) < 0 ||
        (r = variables_check_options(&sandbox->guest.former, options, error)) < 0 ||
        (r = check_former(&sandbox->guest, &options->command, false, error)) < 0 ||
        (r = check_former(&sandbox->guest, &options->variables, true, error)) < 0)
        return r;
    return add_variables(sandbox->spec, &options->variables, out, error);
}

static int add_streams(struct sandbox *sandbox, const struct command *command, int *stream_fds)
{
    struct channel *channel = &sandbox->channel;
    bool has_streams = command->launch_flags & LAUNCH_STREAMS;
    int r = has_streams ? channel_add_source(channel, command->id, fd_take(&stream_fds[STDIN_FILENO])) : 0;

    for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO && r == 0; stream++) {
        int fd = has_streams ? fd_take(&stream_fds[stream]) : records_open_tap(sandbox, stream);

        r = fd < 0 ? fd : channel_add_sink(channel, command->id + (uint32_t)stream, fd);
    }
    for (uint32_t stream = STDIN_FILENO; stream <= STDERR_FILENO && r < 0; stream++)
        channel_drop_stream(channel, command->id + stream);
    return r;
}

static uint32_t exec_flags(const struct sandbox *sandbox, const struct command *command, const struct spec *options,
                           const struct control_launch *launch)
{
    bool has_root = sandbox->spec->storage.has_root, is_attached = launch->flags & LAUNCH_STREAMS;
    bool has_terminal = wants_terminal(options, launch);
    bool is_builtin = launch->flags & LAUNCH_BUILTIN;

    return (has_terminal ? EXEC_TERMINAL : 0) |
           ((is_attached ? launch->start_flags & HUSHBOX_MERGE_STDERR : has_terminal) ? EXEC_MERGE_STDERR : 0) |
           (command->is_main ? EXEC_LAST : 0) |
           (has_root && !guest_has(&sandbox->guest, BACKEND_NEEDS_ONE_USER) ? EXEC_AS_USER : 0) |
           (has_root && strcmp(command->folder, sandbox->guest.folder) == 0 ? EXEC_MAKE_FOLDER : 0) |
           (is_attached ? 0 : EXEC_CONFIRM) | (is_builtin ? EXEC_BUILTIN : 0) |
           (sandbox->spec->storage.is_named && !is_builtin ? EXEC_REAPED : 0);
}

static int describe(struct sandbox *sandbox, struct command *command, const struct spec *options,
                    const struct strv *argv, struct error *error)
{
    const char *user = spec_get(options, OPTION_USER), *timeout = spec_get(options, OPTION_TIMEOUT);
    char folder[PATH_MAX];

    if (user && !sandbox->spec->storage.has_root)
        return error_refuse(error, "-u names a user of an image, and this sandbox has none; leave it out");
    if (user && guest_has(&sandbox->guest, BACKEND_NEEDS_ONE_USER) && strcmp(user, spec_user(sandbox->spec)) != 0)
        return error_refuse(error, "%s", sandbox->guest.confined_by->wording.other_user);
    if (!path_join(folder, sandbox->guest.folder, span_of(command->is_main ? NULL : spec_get(options, OPTION_WORKDIR))))
        return error_set(error, -ENAMETOOLONG, "use -w");
    if (argv->failed || !argv->items || !(command->program = strdup(argv->items[0])) ||
        !(command->folder = strdup(folder)) || !(command->user = strdup(user ? user : spec_user(sandbox->spec))) ||
        !(command->timeout = strdup(timeout ? timeout : "")))
        return error_memory(error);
    command->deadline_ms = timeout ? clock_now_ms() + options->limits.timeout_ms : 0;
    command->earlier_memory_kills = command->is_main ? 0 : sandbox_memory_kills(sandbox);
    return 0;
}

static int launch_command(struct sandbox *sandbox, struct command *command, const struct spec *options,
                          const struct control_launch *launch, struct error *error)
{
    AUTO_STRV struct strv environment = { 0 };
    AUTO_STRV struct strv argv = { 0 };
    AUTO_BUF struct buf variables = { 0 };
    AUTO_BUF struct buf body = { 0 };
    int r;

    if ((r = choose_command(sandbox, options, launch, &argv, error)) < 0 ||
        (r = describe(sandbox, command, options, &argv, error)) < 0 ||
        (r = choose_variables(sandbox, command, options, &environment, error)) < 0)
        return r;

    struct window_size size = { launch->size.rows ? launch->size.rows : 24,
                                launch->size.columns ? launch->size.columns : 80 };
    frame_environment_put(&variables, &environment);
    frame_exec_put(&body, &(struct frame_exec){ argv, command->folder, command->user,
                                                exec_flags(sandbox, command, options, launch), size });
    if (MAX(buf_len(&variables), buf_len(&body)) > CHANNEL_AGENT_MAX_BYTES)
        return error_set(error, -E2BIG, "start the command; pass that much as a file");
    if ((r = environment.failed || variables.failed || body.failed
                 ? -ENOMEM
                 : add_streams(sandbox, command, launch->stream_fds)) < 0)
        return error_set(error, r, "prepare the command");
    channel_send_buf(&sandbox->channel, FRAME_ENVIRONMENT, command->id, &variables);
    channel_send_buf(&sandbox->channel, FRAME_EXEC, command->id, &body);
    if (!(launch->flags & LAUNCH_STREAMS) && !spec_is_on(options, OPTION_INTERACTIVE) &&
        !spec_is_on(options, OPTION_TTY))
        channel_send(&sandbox->channel, FRAME_END, command->id, SPAN(""));
    return 0;
}

int commands_start(struct sandbox *sandbox, const struct spec *options, const struct control_launch *launch,
                   struct client *client, struct error *error)
{
    if (sandbox->command_count >= SANDBOX_MAX_COMMANDS)
        return error_report(error, -EBUSY, "the sandbox runs %d commands, which is the limit; wait for some to finish",
                            SANDBOX_MAX_COMMANDS);
    if ((sandbox->launch.flags & LAUNCH_FILES_ONLY) && !(launch->flags & LAUNCH_BUILTIN))
        return error_report(error, -ESRCH, "the sandbox is not running; start it with 'hushbox start'");

    struct command *command = calloc(1, sizeof(*command));
    if (!command)
        return error_memory(error);
    *command = (struct command){ .id = sandbox_next_id(sandbox),
                                 .launch_flags = launch->flags,
                                 .is_main = options == sandbox->spec };
    LIST_INSERT_HEAD(&sandbox->commands, command, entry);
    sandbox->command_count++;

    int r = launch_command(sandbox, command, options, launch, error);
    if (r < 0) {
        command_free(sandbox, command);
        return r;
    }
    if (command->is_main) {
        sandbox->main_id = command->id;
        sandbox->timeout_deadline_ms = command->deadline_ms;
    }
    if (!command->is_main || (launch->flags & LAUNCH_STREAMS)) {
        command->client = client;
        client->command = command;
    }
    /* Its arguments may hold values, so only the program is recorded. */
    if (!command->is_main && !(launch->flags & LAUNCH_BUILTIN)) {
        records_event(sandbox, "exec", "%.200s", command->program);
        network_repeat_notices(sandbox);
    }
    return 0;
}

/*
 * Sends the client, if any, the command's end. A dying caller's streams close before its connection does, which can end
 * the command first. So a caller that dies without having read this still takes along all that the command started.
 */
static void part_with_client(struct sandbox *sandbox, struct command *command, const struct outcome *outcome)
{
    struct client *client = TAKE(command->client);

    if (!client)
        return;
    client->command = NULL;
    client->ended_id = dies_with_client(command) ? command->id : 0;
    if (client_send_outcome(client, outcome) < 0 && client->ended_id)
        command_kill(sandbox, command->id);
}

bool commands_await_output(const struct sandbox *sandbox, uint32_t id)
{
    return sandbox->guest.is_tunnelled && (channel_awaits_end(&sandbox->channel, id + STDOUT_FILENO) ||
                                           channel_awaits_end(&sandbox->channel, id + STDERR_FILENO));
}

static void announce_end(struct sandbox *sandbox, struct command *command)
{
    network_catch_up(sandbox);
    if (!(command->launch_flags & LAUNCH_BUILTIN)) {
        clients_tell_guests_notes(sandbox);
        records_event(sandbox, "exit", "%.200s: status %d", command->program, command->outcome.exit_code);
    }
    command->is_held = command->has_exited && command->client && commands_await_output(sandbox, command->id);
    if (!command->is_held)
        part_with_client(sandbox, command, &command->outcome);
}

void command_take_sync(struct sandbox *sandbox, struct command *command, const struct error *failure)
{
    if (failure)
        command->outcome = (struct outcome){ HUSHBOX_REASON_REFUSED, HUSHBOX_EXIT_REFUSED, *failure };
    announce_end(sandbox, command);
}

static bool awaits_sync(const struct command *command)
{
    return command->ticket.state == TICKET_QUEUED || command->ticket.state == TICKET_CALLED;
}

bool command_interrupt(struct sandbox *sandbox, struct command *command, int number)
{
    struct outcome outcome = { HUSHBOX_REASON_SIGNAL, 128 + number };

    if (command->is_main || !(awaits_sync(command) || sandbox->ending.has_begun))
        return !sandbox->ending.has_begun;
    if (awaits_sync(command))
        error_format(&outcome.why, 0, "the command has ended, and its changes to the workspace are still coming back");
    part_with_client(sandbox, command, &outcome);
    return false;
}

static void conclude(struct sandbox *sandbox, struct command *command, const struct outcome *outcome)
{
    if (command->is_concluded)
        return;
    command->is_concluded = true;
    if (command->deadline_ms && sandbox->guest.is_tunnelled)
        command->output_deadline_ms = MAX(command->deadline_ms, clock_now_ms()) + SANDBOX_GRACE_MS;
    /* The end of these is told only after the end of their output, which must not wait for a reader. */
    if (command->is_main || sandbox->guest.is_tunnelled) {
        channel_expect_end(&sandbox->channel, command->id + STDOUT_FILENO);
        channel_expect_end(&sandbox->channel, command->id + STDERR_FILENO);
    }
    command->deadline_ms = 0;
    if (command->is_main) {
        sandbox->main_has_ended = true;
        sandbox_conclude(sandbox, outcome);
        return;
    }
    command->outcome = *outcome;
    if ((command->launch_flags & LAUNCH_BUILTIN) || sandbox->ending.has_begun ||
        !sync_queue_join(sandbox, &command->ticket, SYNC_AFTER_COMMAND))
        announce_end(sandbox, command);
}

static void outcome_of_timeout(const struct command *command, struct outcome *out)
{
    *out = (struct outcome){ HUSHBOX_REASON_TIMEOUT, HUSHBOX_EXIT_TIMEOUT };
    error_format(&out->why, 0, "--timeout %s ran out, so the command was ended", command->timeout);
}

static void explain_memory(const struct spec *spec, const char *victim, struct error *out)
{
    const char *limit = spec_get(spec, OPTION_MEMORY);

    if (limit)
        error_format(out, 0, "%s was killed for using more memory than --memory %s; raise it", victim, limit);
    else
        error_format(out, 0, "%s was killed as the sandbox ran out of memory; give it more with --memory", victim);
}

void outcome_of_memory(const struct spec *spec, struct outcome *out)
{
    *out = (struct outcome){ HUSHBOX_REASON_MEMORY, 128 + SIGKILL };
    explain_memory(spec, "the command", &out->why);
}

static const char *cure_for_missing(const struct spec *spec, const char *program)
{
    bool is_path = program[0] == '/' || program[0] == '.';

    if (strchr(program, ' '))
        return "for a shell line, run: sh -c '...'";
    if (!is_path && strchr(program, '='))
        return "to set a variable, put -e before it";
    if (!is_path && strchr(program, ':') && !spec->storage.has_root)
        return "if it is an image, put --image before it";
    if (program[0] == '.' && !spec->workspace[0])
        return "to share this folder, add --workspace .";
    return spec->storage.has_root ? "install it, or its interpreter, in the image"
                                  : "if it or its interpreter is on the host, share that with --show PATH";
}

static void explain_failure(const struct sandbox *sandbox, const struct command *command, enum exec_stage stage,
                            int code, struct outcome *out)
{
    const char *name = command->program;

    *out = (struct outcome){ HUSHBOX_REASON_REFUSED, HUSHBOX_EXIT_REFUSED };
    if (stage == STAGE_FOLDER) {
        error_format(&out->why, -code, "start in %s; give -w a folder that the guest has", command->folder);
    } else if (stage == STAGE_USER && code == ENOENT) {
        error_format(&out->why, 0, "the sandbox has no user or group '%s'; give -u a number, or a name that it has",
                     command->user);
    } else if (stage == STAGE_USER) {
        error_format(&out->why, 0,
                     "the sandbox has no id for '%s'; give yourself 65536 subordinate ids in /etc/subuid "
                     "and /etc/subgid, install uidmap, and start it again",
                     command->user);
    } else if (stage != STAGE_EXEC) {
        error_format(&out->why, -code, "start the command%s", code == EAGAIN ? "; the sandbox is at its --pids" : "");
    } else if (code == ENOENT) {
        out->exit_code = HUSHBOX_EXIT_NOT_FOUND;
        error_format(&out->why, 0, "%s: not found in the sandbox; %s", name, cure_for_missing(sandbox->spec, name));
    } else {
        out->exit_code = HUSHBOX_EXIT_CANNOT_RUN;
        error_format(&out->why, -code, "run %s", name);
    }
}

static void explain_exit(struct sandbox *sandbox, const struct command *command, bool by_signal, int number,
                         struct outcome *out)
{
    bool lost_one = sandbox_memory_kills(sandbox) > command->earlier_memory_kills;

    *out = (struct outcome){ by_signal ? HUSHBOX_REASON_SIGNAL : HUSHBOX_REASON_EXITED,
                             by_signal ? 128 | number : number };
    if (command->timed_out) {
        outcome_of_timeout(command, out);
    } else if (lost_one && out->exit_code == 128 + SIGKILL) {
        outcome_of_memory(sandbox->spec, out);
    } else if (lost_one) {
        struct error warning;

        explain_memory(sandbox->spec, "a process", &warning);
        clients_tell(sandbox, HUSHBOX_EVENT_WARNING, "%s", warning.message);
    }
}

int commands_take_frame(struct sandbox *sandbox, const struct frame *frame)
{
    struct command *command = LIST_FIRST(&sandbox->commands);
    struct frame_failed failed;
    struct frame_exited exited;
    struct outcome outcome = { HUSHBOX_REASON_EXITED };

    while (command && command->id != frame->id)
        command = LIST_NEXT(command, entry);
    if (!command || command->has_exited)
        return -EPROTO;
    switch (frame->type) {
    case FRAME_STOPPED:
        if (command->client)
            client_tell_stopped(command->client);
        return 0;
    case FRAME_STARTED:
        if (command->is_main)
            clients_tell_started(sandbox);
        else if (!(command->launch_flags & LAUNCH_STREAMS))
            part_with_client(sandbox, command, &outcome);
        return 0;
    case FRAME_FAILED:
        if (frame_failed_get(frame->body, &failed) < 0)
            return -EPROTO;
        explain_failure(sandbox, command, failed.stage, failed.code, &outcome);
        channel_drop_stream(&sandbox->channel, command->id + STDOUT_FILENO);
        channel_drop_stream(&sandbox->channel, command->id + STDERR_FILENO);
        break;
    case FRAME_EXITED:
        if (frame_exited_get(frame->body, &exited) < 0)
            return -EPROTO;
        explain_exit(sandbox, command, exited.by_signal, exited.number, &outcome);
        break;
    default:
        return -EPROTO;
    }
    command->has_exited = true;
    conclude(sandbox, command, &outcome);
    channel_drop_stream(&sandbox->channel, command->id + STDIN_FILENO);
    return 0;
}

void command_lose_client(struct sandbox *sandbox, struct command *command)
{
    command->client = NULL;
    if (dies_with_client(command))
        command_kill(sandbox, command->id);
}

uint64_t commands_deadline(const struct sandbox *sandbox)
{
    uint64_t earliest_ms = 0;

    for (const struct command *command = LIST_FIRST(&sandbox->commands); command; command = LIST_NEXT(command, entry))
        earliest_ms = clock_earlier(earliest_ms, clock_earlier(command->deadline_ms, command->output_deadline_ms));
    return earliest_ms;
}

/* A guest could otherwise outlast --timeout by keeping its streams open. */
static bool awaits_output(struct channel *channel, struct command *command)
{
    uint32_t out_id = command->id + STDOUT_FILENO, error_id = command->id + STDERR_FILENO;

    if (clock_is_due(command->output_deadline_ms)) {
        command->output_deadline_ms = 0;
        channel_cut_sink(channel, out_id);
        channel_cut_sink(channel, error_id);
    }
    return command->output_deadline_ms &&
           (channel_awaits_end(channel, out_id) || channel_awaits_end(channel, error_id));
}

void commands_attend(struct sandbox *sandbox)
{
    struct outcome outcome;

    for (struct command *command = LIST_FIRST(&sandbox->commands), *next; command; command = next) {
        next = LIST_NEXT(command, entry);

        bool is_timed = awaits_output(&sandbox->channel, command);
        if (command->is_held && !commands_await_output(sandbox, command->id)) {
            command->is_held = false;
            part_with_client(sandbox, command, &command->outcome);
        }
        if (!is_timed && !command->is_held && !awaits_sync(command) && command->has_exited) {
            command_free(sandbox, command);
            continue;
        }
        if (!clock_is_due(command->deadline_ms))
            continue;
        if (!command->timed_out) {
            command->timed_out = true;
            command->deadline_ms = clock_now_ms() + SANDBOX_GRACE_MS;
            channel_send(&sandbox->channel, FRAME_TERMINATE, command->id, SPAN(""));
            continue;
        }
        command_kill(sandbox, command->id);
        outcome_of_timeout(command, &outcome);
        conclude(sandbox, command, &outcome);
        sandbox->is_over |= command->is_main;
    }
}

void commands_end(struct sandbox *sandbox)
{
    for (struct command *command = LIST_FIRST(&sandbox->commands), *next; command; command = next) {
        struct outcome outcome = { HUSHBOX_REASON_SIGNAL, 128 + SIGKILL };

        next = LIST_NEXT(command, entry);
        /* A lost connection is not to pass for the command's own end. */
        if (sandbox->outcome.reason == HUSHBOX_REASON_REFUSED &&
            backend_has(backend_of_spec(sandbox->spec), BACKEND_RUNS_REMOTELY))
            outcome = sandbox->outcome;
        if (!command->is_main)
            error_format(&outcome.why, 0, "%s",
                         sandbox->outcome.why.message[0] ? sandbox->outcome.why.message : "the sandbox was stopped");
        if (command->is_held)
            part_with_client(sandbox, command, &outcome);
        conclude(sandbox, command, &outcome);
        command_free(sandbox, command);
    }
}
