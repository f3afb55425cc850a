#include "keeper/commands.h"

#include "base/clock.h"
#include "credential/variables.h"
#include "keeper/sandbox.h"

#include <signal.h>

#define MAX_COMMANDS 1024

/* A command only moves down this list. It is freed once its outcome is told and the agent has reported its exit. */
enum command_state {
    COMMAND_RUNNING,
    COMMAND_TIMED_OUT, /* it has been asked to end, and is killed at `deadline_ms` */
    COMMAND_SYNCING,   /* `outcome` is known, and waits until the changes to the workspace have come back */
    COMMAND_REVIEWED,  /* `outcome` waits for the line that names the held files */
    COMMAND_HELD,      /* `outcome` waits until all the output has come from a tunnelled guest */
    COMMAND_TOLD,
};

struct keeper_command {
    LIST_ENTRY(keeper_command) entry;
    enum command_state state;
    uint32_t id, launch_flags;
    bool is_main;
    bool has_exited;                         /* as the agent reports; a killed command has its outcome earlier */
    struct keeper_client *client;            /* or NULL */
    char *program, *folder, *user, *timeout; /* for messages */
    uint64_t deadline_ms, earlier_memory_kills;
    uint64_t output_deadline_ms; /* for the output of an ended command with --timeout, in a tunnelled guest */
    struct sync_ticket ticket;
    uint64_t held_ticket;
    struct outcome outcome;
};

static void command_free(struct sandbox *sandbox, struct keeper_command *command)
{
    LIST_REMOVE(command, entry);
    sandbox->commands.count--;
    sync_queue_leave(&command->ticket);
    if (command->client)
        client_follow(command->client, NULL);
    free(command->program);
    free(command->folder);
    free(command->user);
    free(command->timeout);
    free(command);
}

static uint64_t count_memory_kills(const struct sandbox *sandbox)
{
    return sandbox->backend->memory_kills(&sandbox->guest) + sandbox->guest.told_memory_kills;
}

void command_kill(struct sandbox *sandbox, uint32_t id)
{
    channel_send(&sandbox->channel, FRAME_SIGNAL, id, NUMBER32_BODY(SIGKILL));
}

/* A builtin is not killed with its client: it ends when its streams close, and may have to clean up first. */
static bool dies_with_client(const struct keeper_command *command)
{
    return (command->launch_flags & (LAUNCH_STREAMS | LAUNCH_BUILTIN)) == LAUNCH_STREAMS;
}

/* As in Docker, --entrypoint also drops the image's arguments. An exec takes neither from the image. */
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

/* The library has checked the sandbox's own command and variables. Only the keeper can check an exec's. */
static int choose_variables(const struct sandbox *sandbox, const struct keeper_command *command,
                            const struct spec *options, struct strv *out, struct error *error)
{
    int r = add_variables(sandbox->spec, &options->inherited, out, error);

    strv_set(out, SPAN("PWD"), span_of(command->folder));
    strv_set_all(out, &sandbox->commands.environment);
    if (r < 0 || command->is_main || (r = variables_check_command(sandbox->spec, &options->command, error)) < 0 ||
        (r = variables_check_options(sandbox->spec, options, error)) < 0 ||
        (r = variables_check_options(&sandbox->guest.former, options, error)) < 0 ||
        (r = check_former(&sandbox->guest, &options->command, false, error)) < 0 ||
        (r = check_former(&sandbox->guest, &options->variables, true, error)) < 0)
        return r;
    return add_variables(sandbox->spec, &options->variables, out, error);
}

static int add_streams(struct sandbox *sandbox, const struct keeper_command *command, int *stream_fds)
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

static uint32_t exec_flags(const struct sandbox *sandbox, const struct keeper_command *command,
                           const struct spec *options, const struct control_launch *launch)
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

static int describe(struct sandbox *sandbox, struct keeper_command *command, const struct spec *options,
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
    command->earlier_memory_kills = command->is_main ? 0 : count_memory_kills(sandbox);
    return 0;
}

/* A variable with a secret's name is not given. If its words passed as given, the guest could guess them one by one. */
static void tell_given(struct sandbox *sandbox, const struct strv *variables)
{
    AUTO_STRV struct strv given = { 0 };

    for (size_t i = 0; i < variables->count; i++)
        if (!variables_find_secret(sandbox->spec, span_until(span_of(variables->items[i]), "=")))
            strv_add(&given, span_of(variables->items[i]));
    if (given.count)
        network_tell_given(sandbox, &given);
}

static int launch_command(struct sandbox *sandbox, struct keeper_command *command, const struct spec *options,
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
    if (!command->is_main)
        tell_given(sandbox, &options->variables);
    channel_send_buf(&sandbox->channel, FRAME_ENVIRONMENT, command->id, &variables);
    channel_send_buf(&sandbox->channel, FRAME_EXEC, command->id, &body);
    if (!(launch->flags & LAUNCH_STREAMS) && !spec_is_on(options, OPTION_INTERACTIVE) &&
        !spec_is_on(options, OPTION_TTY))
        channel_send(&sandbox->channel, FRAME_END, command->id, SPAN(""));
    return 0;
}

int commands_start(struct sandbox *sandbox, const struct spec *options, const struct control_launch *launch,
                   struct keeper_client *client, struct error *error)
{
    if (sandbox->commands.count >= MAX_COMMANDS)
        return error_report(error, -EBUSY, "the sandbox runs %d commands, which is the limit; wait for some to finish",
                            MAX_COMMANDS);
    if ((sandbox->launch.flags & LAUNCH_FILES_ONLY) && !(launch->flags & LAUNCH_BUILTIN))
        return error_report(error, -ESRCH, "the sandbox is not running; start it with 'hushbox start'");

    struct keeper_command *command = calloc(1, sizeof(*command));
    if (!command)
        return error_memory(error);
    *command = (struct keeper_command){ .id = guest_link_next_id(sandbox),
                                        .launch_flags = launch->flags,
                                        .is_main = options == sandbox->spec,
                                        .ticket.outlasts_guest = true };
    LIST_INSERT_HEAD(&sandbox->commands.all, command, entry);
    sandbox->commands.count++;

    int r = launch_command(sandbox, command, options, launch, error);
    if (r < 0) {
        command_free(sandbox, command);
        return r;
    }
    if (command->is_main)
        sandbox->commands.main_id = command->id;
    if (!command->is_main || (launch->flags & LAUNCH_STREAMS)) {
        command->client = client;
        client_follow(client, command);
    }
    /* The arguments may hold secrets, so only the program is recorded. */
    if (!command->is_main && !(launch->flags & LAUNCH_BUILTIN)) {
        records_event(sandbox, "exec", "%.200s", command->program);
        network_repeat_notices(sandbox);
    }
    return 0;
}

static void part_with_client(struct sandbox *sandbox, struct keeper_command *command, const struct outcome *outcome)
{
    if (command->client)
        client_tell_outcome(sandbox, TAKE(command->client), outcome, dies_with_client(command) ? command->id : 0);
}

static bool has_open_output(const struct channel *channel, uint32_t id)
{
    return channel_awaits_end(channel, id + STDOUT_FILENO) || channel_awaits_end(channel, id + STDERR_FILENO);
}

bool commands_main_has_drained(const struct sandbox *sandbox)
{
    return sandbox->commands.main_has_ended && !has_open_output(&sandbox->channel, sandbox->commands.main_id);
}

bool commands_are_in_use(const struct sandbox *sandbox)
{
    return sandbox->commands.count > (sandbox->commands.main_id && !sandbox->commands.main_has_ended);
}

static void tell_outcome(struct sandbox *sandbox, struct keeper_command *command)
{
    command->state = COMMAND_TOLD;
    part_with_client(sandbox, command, &command->outcome);
}

static void announce_end(struct sandbox *sandbox, struct keeper_command *command)
{
    if (command->state != COMMAND_REVIEWED && !(command->launch_flags & LAUNCH_BUILTIN) &&
        (command->held_ticket = held_watch_ask(sandbox))) {
        command->state = COMMAND_REVIEWED;
        return;
    }
    network_catch_up(sandbox);
    view_link_hear(sandbox);
    if (!(command->launch_flags & LAUNCH_BUILTIN)) {
        clients_tell_guests_notes(sandbox);
        records_event(sandbox, "exit", "%.200s: status %d", command->program, command->outcome.exit_code);
    }
    if (command->has_exited && command->client && sandbox->guest.is_tunnelled &&
        has_open_output(&sandbox->channel, command->id))
        command->state = COMMAND_HELD;
    else
        tell_outcome(sandbox, command);
}

void command_send_signal(struct sandbox *sandbox, struct keeper_command *command, int number, bool is_fatal)
{
    struct outcome outcome = { HUSHBOX_REASON_SIGNAL, 128 + number };

    if (command->state == COMMAND_SYNCING)
        error_format(&outcome.why, 0, "the command has ended, and its changes to the workspace are still coming back");
    if (!is_fatal || (command->state != COMMAND_SYNCING && !life_is_ending(&sandbox->life)))
        channel_send(&sandbox->channel, FRAME_SIGNAL, command->id, NUMBER32_BODY(number));
    else if (!command->is_main)
        part_with_client(sandbox, command, &outcome);
}

void command_send_resize(struct sandbox *sandbox, const struct keeper_command *command, struct span window_size)
{
    channel_send(&sandbox->channel, FRAME_RESIZE, command->id, window_size);
}

static void conclude(struct sandbox *sandbox, struct keeper_command *command, const struct outcome *outcome)
{
    if (command->state > COMMAND_TIMED_OUT)
        return;
    if (command->deadline_ms && sandbox->guest.is_tunnelled)
        command->output_deadline_ms = MAX(command->deadline_ms, clock_now_ms()) + LIFE_GRACE_MS;
    /* The outcome is told only after the end of the output, so the output must not wait for a slow reader. */
    if (command->is_main || sandbox->guest.is_tunnelled) {
        channel_expect_end(&sandbox->channel, command->id + STDOUT_FILENO);
        channel_expect_end(&sandbox->channel, command->id + STDERR_FILENO);
    }
    command->deadline_ms = 0;
    command->outcome = *outcome;
    if (command->is_main) {
        command->state = COMMAND_TOLD;
        sandbox->commands.main_has_ended = true;
        life_conclude(&sandbox->life, outcome);
        loop_feed(sandbox, (struct life_event){ LIFE_MAIN_ENDED });
    } else if (!(command->launch_flags & LAUNCH_BUILTIN) && !life_is_ending(&sandbox->life) &&
               sync_join(sandbox, &command->ticket, SYNC_AFTER_COMMAND)) {
        command->state = COMMAND_SYNCING;
    } else {
        announce_end(sandbox, command);
    }
}

static void outcome_of_timeout(const struct keeper_command *command, struct outcome *out)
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

void commands_blame_memory(const struct spec *spec, struct outcome *out)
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

static void explain_failure(const struct sandbox *sandbox, const struct keeper_command *command, enum exec_stage stage,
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

static void explain_exit(struct sandbox *sandbox, const struct keeper_command *command, bool by_signal, int number,
                         struct outcome *out)
{
    bool lost_one = count_memory_kills(sandbox) > command->earlier_memory_kills;

    *out = (struct outcome){ by_signal ? HUSHBOX_REASON_SIGNAL : HUSHBOX_REASON_EXITED,
                             by_signal ? 128 | number : number };
    if (command->state != COMMAND_RUNNING) {
        outcome_of_timeout(command, out);
    } else if (lost_one && out->exit_code == 128 + SIGKILL) {
        commands_blame_memory(sandbox->spec, out);
    } else if (lost_one) {
        struct error warning;

        explain_memory(sandbox->spec, "a process", &warning);
        clients_warn(sandbox, "%s", warning.message);
    }
}

int commands_take_frame(struct sandbox *sandbox, const struct frame *frame)
{
    struct keeper_command *command = LIST_FIRST(&sandbox->commands.all);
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
            client_tell_stopped(sandbox, command->client);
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

void command_lose_client(struct sandbox *sandbox, struct keeper_command *command)
{
    command->client = NULL;
    if (dies_with_client(command))
        command_kill(sandbox, command->id);
}

static uint64_t deadline(const struct sandbox *sandbox)
{
    uint64_t earliest_ms = 0;

    for (const struct keeper_command *command = LIST_FIRST(&sandbox->commands.all); command;
         command = LIST_NEXT(command, entry))
        earliest_ms = clock_earlier(earliest_ms, clock_earlier(command->deadline_ms, command->output_deadline_ms));
    return earliest_ms;
}

/* Cuts off the output at its deadline, or a guest could outlast --timeout by keeping its streams open. */
static bool awaits_output(struct channel *channel, struct keeper_command *command)
{
    if (clock_is_due(command->output_deadline_ms)) {
        command->output_deadline_ms = 0;
        channel_cut_sink(channel, command->id + STDOUT_FILENO);
        channel_cut_sink(channel, command->id + STDERR_FILENO);
    }
    return command->output_deadline_ms && has_open_output(channel, command->id);
}

static void time_out(struct sandbox *sandbox, struct keeper_command *command)
{
    struct outcome outcome;

    if (command->state == COMMAND_RUNNING) {
        command->state = COMMAND_TIMED_OUT;
        command->deadline_ms = clock_now_ms() + LIFE_GRACE_MS;
        channel_send(&sandbox->channel, FRAME_TERMINATE, command->id, SPAN(""));
        return;
    }
    command_kill(sandbox, command->id);
    outcome_of_timeout(command, &outcome);
    conclude(sandbox, command, &outcome);
    if (command->is_main)
        loop_feed(sandbox, (struct life_event){ LIFE_ABORT });
}

static void attend(struct sandbox *sandbox)
{
    const struct sync_job *copy = &sandbox->sync.copy;

    for (struct keeper_command *command = LIST_FIRST(&sandbox->commands.all), *next; command; command = next) {
        bool is_timed = awaits_output(&sandbox->channel, command);

        next = LIST_NEXT(command, entry);
        if (command->state == COMMAND_SYNCING && command->ticket.state == TICKET_SERVED) {
            if (copy->result < 0)
                command->outcome = (struct outcome){ HUSHBOX_REASON_REFUSED, HUSHBOX_EXIT_REFUSED, copy->error };
            announce_end(sandbox, command);
        }
        if (command->state == COMMAND_REVIEWED && held_watch_has_served(sandbox, command->held_ticket))
            announce_end(sandbox, command);
        if (command->state == COMMAND_HELD && !has_open_output(&sandbox->channel, command->id))
            tell_outcome(sandbox, command);
        if (command->state == COMMAND_TOLD && command->has_exited && !is_timed)
            command_free(sandbox, command);
        else if (clock_is_due(command->deadline_ms))
            time_out(sandbox, command);
    }
}

void commands_end(struct sandbox *sandbox)
{
    for (struct keeper_command *command = LIST_FIRST(&sandbox->commands.all), *next; command; command = next) {
        struct outcome outcome = { HUSHBOX_REASON_SIGNAL, 128 + SIGKILL };

        next = LIST_NEXT(command, entry);
        /* A lost connection to a remote guest must not be reported as the command's own end. */
        if (sandbox->life.outcome.reason == HUSHBOX_REASON_REFUSED &&
            backend_has(backend_of_spec(sandbox->spec), BACKEND_RUNS_REMOTELY))
            outcome = sandbox->life.outcome;
        if (!command->is_main)
            error_format(&outcome.why, 0, "%s",
                         sandbox->life.outcome.why.message[0] ? sandbox->life.outcome.why.message
                                                              : "the sandbox was stopped");
        if (command->state == COMMAND_HELD)
            part_with_client(sandbox, command, &outcome);
        conclude(sandbox, command, &outcome);
        command_free(sandbox, command);
    }
    strv_free(&sandbox->commands.environment);
}

const struct loop_part commands_part = {
    .until = LIFE_LOGGING, .deadline = deadline, .attend = attend, .close = commands_end
};
