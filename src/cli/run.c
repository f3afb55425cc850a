/* The commands that start something: run, create and exec. */
#include "cli/arguments.h"
#include "cli/attach.h"
#include "cli/print.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

/* The operands past the first `skipped` are the command. */
static int resolve(struct invocation *invocation, int skipped)
{
    int r = hushbox_spec_set_command(invocation->spec, (const char *const *)invocation->operands + skipped,
                                     &invocation->error);

    if (r < 0 || (r = hushbox_spec_resolve(invocation->spec, HUSHBOX_WIPE_ENVIRONMENT, &invocation->error)) < 0)
        hushbox_spec_report_refusal(invocation->spec);
    return r;
}

static int describe(struct invocation *invocation)
{
    return finish(invocation, hushbox_spec_describe(invocation->spec, &invocation->text, &invocation->error));
}

static void forget_values(struct invocation *invocation)
{
    hushbox_spec_free(invocation->spec);
    invocation->spec = NULL;
    arguments_wipe_environment();
}

static int follow(struct invocation *invocation, struct attachment *attachment, struct hushbox_process *process)
{
    forget_values(invocation);

    int status = attach(attachment, process);
    hushbox_process_free(process);
    return status;
}

static int create(struct invocation *invocation, unsigned flags)
{
    bool is_held = !hushbox_spec_get(invocation->spec, "detach");
    struct hushbox_sandbox *sandbox;
    char unread[256];
    int r = hushbox_create(invocation->spec, flags, &sandbox, &invocation->error);

    if (r < 0)
        return finish(invocation, r);
    puts(hushbox_sandbox_name(sandbox));
    forget_values(invocation);

    int status = finish(invocation, 0);
    for (ssize_t n = is_held && status == 0; n > 0 || (n < 0 && errno == EINTR);)
        n = read(STDIN_FILENO, unread, sizeof(unread));
    hushbox_sandbox_free(sandbox);
    return status;
}

static int command_run(struct invocation *invocation)
{
    struct hushbox_start_options options = { .size = sizeof(options) };
    struct hushbox_process *process;
    int r = resolve(invocation, 0);

    if (r < 0)
        return finish(invocation, r);
    if (hushbox_spec_get(invocation->spec, "dry-run"))
        return describe(invocation);
    if (hushbox_spec_get(invocation->spec, "detach"))
        return create(invocation, HUSHBOX_RUN_COMMAND);

    struct attachment *attachment = attach_prepare(invocation->spec, false, &options);
    r = hushbox_run(invocation->spec, &options, &process, &invocation->error);
    return r < 0 ? finish(invocation, r) : follow(invocation, attachment, process);
}

static int command_create(struct invocation *invocation)
{
    const char *detach = argument_of(invocation, "hold") ? "false" : "true";
    int r;

    if ((r = hushbox_spec_set(invocation->spec, "name", invocation->operands[0], &invocation->error)) < 0 ||
        (r = hushbox_spec_set(invocation->spec, "detach", detach, &invocation->error)) < 0 ||
        (r = resolve(invocation, 1)) < 0)
        return finish(invocation, r);
    return hushbox_spec_get(invocation->spec, "dry-run") ? describe(invocation) : create(invocation, 0);
}

static int await_start(struct invocation *invocation, struct hushbox_process *process)
{
    const struct hushbox_event *event;

    while ((event = hushbox_process_next_event(process))->kind != HUSHBOX_EVENT_ENDED)
        print_event(invocation, event);
    say(event);

    int status = event->exit_code;
    hushbox_process_free(process);
    return status;
}

static int command_exec(struct invocation *invocation)
{
    struct hushbox_start_options options = { .size = sizeof(options) };
    struct hushbox_sandbox *sandbox = NULL;
    struct hushbox_process *process;
    int r = resolve(invocation, 1);
    struct attachment *attachment = attach_prepare(invocation->spec, true, &options);

    if (r == 0 && (r = hushbox_sandbox_open(invocation->operands[0], &sandbox, &invocation->error)) < 0)
        hushbox_spec_report_refusal(invocation->spec);
    if (r == 0)
        r = hushbox_sandbox_exec(sandbox, invocation->spec, &options, &process, &invocation->error);
    hushbox_sandbox_free(sandbox);
    if (r != 0)
        return finish(invocation, r);
    return hushbox_spec_get(invocation->spec, "detach") ? await_start(invocation, process)
                                                        : follow(invocation, attachment, process);
}

const struct cli_command run_commands[] = {
    {
        "run",
        "[OPTIONS] [--] [COMMAND...]",
        "Run a command, or a shell, in a fresh sandbox",
        "hushbox run --secret OPENAI_API_KEY@api.openai.com -- python3 agent.py",
        .takes = HUSHBOX_OPTION_RUN,
        .runs_command = true,
        .flags = { VALUES_FLAG },
        .run = command_run,
    },
    {
        "create",
        "NAME [OPTIONS] [-- COMMAND...]",
        "Make a named sandbox, and start it",
        "hushbox create dev --image debian:12 --secret GITHUB_TOKEN@github.com",
        .takes = HUSHBOX_OPTION_RUN,
        .runs_command = true,
        .min_operands = 1,
        .flags = { VALUES_FLAG,
                   { "hold", 0, NULL, "stay until stdin ends; the sandbox is removed when this command ends" } },
        .run = command_create,
    },
    {
        "exec",
        "NAME [OPTIONS] [--] [COMMAND...]",
        "Run a command, or a shell, in a named sandbox",
        "hushbox exec dev -- git status",
        .takes = HUSHBOX_OPTION_EXEC,
        .runs_command = true,
        .min_operands = 1,
        .operands = OPERANDS_SANDBOXES,
        .flags = { VALUES_FLAG },
        .run = command_exec,
    },
    { 0 },
};
