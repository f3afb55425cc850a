/* The commands that act on named sandboxes. */
#include "base/json_writer.h"
#include "cli/arguments.h"
#include "cli/playback.h"
#include "cli/print.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_GRACE_SECONDS 10

static int act_on(struct invocation *invocation, const char *name, sandbox_action *act, bool may_be_gone)
{
    struct hushbox_sandbox *sandbox;
    int r = hushbox_sandbox_open(name, &sandbox, &invocation->error);

    if (r < 0)
        return r == -ENOENT && may_be_gone ? 0 : r;
    hushbox_sandbox_set_listener(sandbox, print_event, invocation);
    r = act(invocation, sandbox);
    hushbox_sandbox_free(sandbox);
    return r;
}

/* Goes on after a failure, and returns the exit status of the last one. */
static int act_on_each(struct invocation *invocation, char **names, sandbox_action *act, bool may_be_gone)
{
    int status = EXIT_SUCCESS;

    for (; *names; names++) {
        int r = act_on(invocation, *names, act, may_be_gone), result = finish(invocation, r);

        status = result ? result : r ? r : status;
    }
    return status;
}

static int start(struct invocation *invocation, struct hushbox_sandbox *sandbox)
{
    /* Only the last start wipes the variables, as the other sandboxes may need the same ones. */
    bool is_last = strcmp(hushbox_sandbox_name(sandbox), invocation->operands[invocation->operand_count - 1]) == 0;

    return hushbox_sandbox_start(sandbox, invocation->spec, is_last ? HUSHBOX_WIPE_ENVIRONMENT : 0, &invocation->error);
}

static int stop(struct invocation *invocation, struct hushbox_sandbox *sandbox)
{
    const char *given = argument_of(invocation, "time");
    char *end = NULL;
    double seconds = given ? strtod(given, &end) : DEFAULT_GRACE_SECONDS;

    if (given && (end == given || (*end && strcmp(end, "s") != 0) || !(seconds >= 0 && seconds < 1e9)))
        return refuse("--time takes seconds, as in --time 30");
    return hushbox_sandbox_stop(sandbox, (uint64_t)(seconds * 1000), &invocation->error);
}

static int await(struct invocation *invocation, struct hushbox_sandbox *sandbox)
{
    AUTO_BUF struct buf text = { 0 };
    struct json_writer json = { &text };
    enum hushbox_reason reason;
    int exit_code;

    arguments_wipe_environment();

    int r = hushbox_sandbox_wait(sandbox, &exit_code, &reason, &invocation->error);
    if (r < 0)
        return r;
    if (invocation->flags & HUSHBOX_JSON) {
        json_begin_object(&json, NULL);
        json_add_int(&json, "exit_code", exit_code);
        json_add_string(&json, "reason", hushbox_reason_name(reason));
        json_end(&json);
    } else {
        buf_printf(&text, "%d\n", exit_code);
    }
    invocation->text = buf_take_string(&text);
    return invocation->text ? 0 : refuse("cannot write the output: %s", strerror(ENOMEM));
}

static int remove_one(struct invocation *invocation, struct hushbox_sandbox *sandbox)
{
    return hushbox_sandbox_remove(sandbox, invocation->flags, &invocation->error);
}

static int inspect(struct invocation *invocation, struct hushbox_sandbox *sandbox)
{
    return hushbox_sandbox_inspect(sandbox, invocation->flags, &invocation->text, &invocation->error);
}

static int stats(struct invocation *invocation, struct hushbox_sandbox *sandbox)
{
    return hushbox_sandbox_stats(sandbox, invocation->flags, &invocation->text, &invocation->error);
}

static int logs(struct invocation *invocation, struct hushbox_sandbox *sandbox)
{
    bool is_plain = !argument_of(invocation, "raw") && isatty(STDOUT_FILENO) && isatty(STDERR_FILENO);

    playback_begin();
    arguments_wipe_environment();

    int r = hushbox_sandbox_logs(sandbox, invocation->flags | (is_plain ? HUSHBOX_PLAIN : 0), playback_print, NULL,
                                 &invocation->error);
    playback_end();
    return r;
}

static int events(struct invocation *invocation, struct hushbox_sandbox *sandbox)
{
    arguments_wipe_environment();
    return hushbox_sandbox_events(sandbox, invocation->flags, print_bytes, NULL, &invocation->error);
}

static int update(struct invocation *invocation, struct hushbox_sandbox *sandbox)
{
    return hushbox_sandbox_update(sandbox, invocation->spec, HUSHBOX_WIPE_ENVIRONMENT, &invocation->error);
}

static int diff(struct invocation *invocation, struct hushbox_sandbox *sandbox)
{
    return hushbox_sandbox_diff(sandbox, invocation->flags, STDOUT_FILENO, &invocation->error);
}

static int apply(struct invocation *invocation, struct hushbox_sandbox *sandbox)
{
    return hushbox_sandbox_apply(sandbox, invocation->flags, STDOUT_FILENO, &invocation->error);
}

static int snapshot(struct invocation *invocation, struct hushbox_sandbox *sandbox)
{
    return hushbox_sandbox_snapshot(sandbox, invocation->operands[1], &invocation->error);
}

static int copy_out(struct invocation *invocation, struct hushbox_sandbox *sandbox)
{
    const char *path = invocation->operands[0], *destination = invocation->operands[1];

    if (strcmp(destination, "-") != 0)
        return hushbox_sandbox_copy_out(sandbox, path, destination, &invocation->error);
    playback_begin();

    int r = hushbox_sandbox_read_file(sandbox, path, playback_print, NULL, &invocation->error);
    playback_end();
    return r;
}

static int copy_in(struct invocation *invocation, struct hushbox_sandbox *sandbox)
{
    char *bytes = NULL, chunk[65536];
    size_t len = 0, n;

    if (strcmp(invocation->operands[0], "-") != 0)
        return hushbox_sandbox_copy_in(sandbox, invocation->operands[0], invocation->operands[1], &invocation->error);

    FILE *memory = open_memstream(&bytes, &len);
    while (memory && (n = fread(chunk, 1, sizeof(chunk), stdin)) && fwrite(chunk, 1, n, memory) == n)
        continue;

    int r = memory && fclose(memory) == 0 && feof(stdin)
                ? hushbox_sandbox_write_file(sandbox, invocation->operands[1], bytes, len, &invocation->error)
                : refuse("cannot read stdin: %s", strerror(errno));
    free(bytes);
    return r;
}

static int list_files(struct invocation *invocation, struct hushbox_sandbox *sandbox)
{
    return hushbox_sandbox_list_files(sandbox, invocation->operands[0], invocation->flags, &invocation->text,
                                      &invocation->error);
}

/* Takes NAME off NAME:PATH. As in Docker, a host path with a colon starts with "/" or ".". */
static const char *take_name(char **operand)
{
    char *name = *operand, *colon = name + strcspn(name, ":/");

    if (*colon != ':' || colon == name || name[0] == '.')
        return NULL;
    *colon = '\0';
    *operand = colon[1] ? colon + 1 : ".";
    return name;
}

static int command_cp(struct invocation *invocation)
{
    const char *from = take_name(&invocation->operands[0]), *to = take_name(&invocation->operands[1]);

    if (!from == !to)
        return refuse("one of the two paths must be NAME:PATH, and the other the host's; write a host path that has "
                      "a colon as ./PATH");

    int r = act_on(invocation, from ? from : to, from ? copy_out : copy_in, false);
    return r > 0 ? r : finish(invocation, r);
}

static int command_ls(struct invocation *invocation)
{
    if (invocation->operand_count == 0)
        return finish(invocation, hushbox_list(HUSHBOX_SANDBOX, argument_of(invocation, "label"), invocation->flags,
                                               &invocation->text, &invocation->error));

    const char *name = take_name(&invocation->operands[0]);
    return name ? finish(invocation, act_on(invocation, name, list_files, false))
                : refuse("to list a sandbox's files, write NAME:PATH");
}

static int command_snapshot(struct invocation *invocation)
{
    return finish(invocation, act_on(invocation, invocation->operands[0], snapshot, false));
}

static int stop_all(struct invocation *invocation)
{
    AUTO_FREE char *text = NULL;
    AUTO_STRV struct strv names = { 0 };
    int r = hushbox_list(HUSHBOX_SANDBOX, NULL, HUSHBOX_BRIEF, &text, &invocation->error);

    if (r < 0)
        return finish(invocation, r);
    for (struct span rest = span_of(text); rest.len;)
        if (strv_add(&names, span_next(&rest, '\n')) < 0)
            return refuse("cannot list them: %s", strerror(ENOMEM));
    return names.count ? act_on_each(invocation, names.items, stop, true) : EXIT_SUCCESS;
}

static int command_stop(struct invocation *invocation)
{
    if (!argument_of(invocation, "all") == !invocation->operand_count)
        return refuse("name the sandboxes to stop, or give --all");
    return invocation->operand_count ? act_on_each(invocation, invocation->operands, stop, false)
                                     : stop_all(invocation);
}

static int command_remove(struct invocation *invocation)
{
    return act_on_each(invocation, invocation->operands, remove_one, invocation->flags & HUSHBOX_FORCE);
}

static int command_each(struct invocation *invocation)
{
    return act_on_each(invocation, invocation->operands, invocation->command->act, false);
}

/* clang-format off */
#define EACH(action) .run = command_each, .act = (action)
#define ONE .min_operands = 1, .max_operands = 1, .operands = OPERANDS_SANDBOXES
#define MANY .min_operands = 1, .max_operands = ANY_NUMBER, .operands = OPERANDS_SANDBOXES
#define FOLLOW_FLAG { "follow", 'f', NULL, "go on until the sandbox stops", HUSHBOX_FOLLOW }

const struct cli_command sandbox_commands[] = {
    { "ls", "[OPTIONS] [NAME:PATH]", "List the named sandboxes, or a folder in one",
      "hushbox ls --label team=web", .max_operands = 1, .run = command_ls,
      .flags = { JSON_FLAG, { "label", 'l', "KEY[=VALUE]", "only those that have this label" },
                 { "quiet", 'q', NULL, "print only names", HUSHBOX_BRIEF },
                 { "all", 'a', NULL, "accepted from habit: stopped ones are always listed" } } },
    { "stop", "[--time SECONDS] NAME... | --all", "Stop a sandbox; its files stay",
      "hushbox stop dev", .max_operands = ANY_NUMBER, .operands = OPERANDS_SANDBOXES, .run = command_stop,
      .flags = { { "time", 't', "SECONDS", "between SIGTERM and SIGKILL (default: 10)" },
                 { "all", 'a', NULL, "every sandbox, one after another" } } },
    { "start", "[OPTIONS] NAME...", "Start a stopped sandbox, reading its secrets again",
      "hushbox start dev", .takes = HUSHBOX_OPTION_START, MANY, EACH(start), .flags = { VALUES_FLAG } },
    { "wait", "[--json] NAME...", "Wait until a sandbox has stopped, and print its exit status",
      "hushbox wait job", MANY, EACH(await), .flags = { JSON_FLAG } },
    { "rm", "[-f [--keep-work]] NAME...", "Remove a sandbox and its files, unless it has changes that were not applied",
      "hushbox rm -f dev", MANY, .run = command_remove,
      .flags = { { "force", 'f', NULL, "kill it if it runs, discard its changes, and pass over one that is not there",
                   HUSHBOX_FORCE },
                 { "keep-work", 0, NULL, "with -f, still refuse one that has such changes", HUSHBOX_KEEP_WORK } } },
    { "update", "NAME [OPTIONS]", "Change a sandbox's rules and secrets, on open connections too",
      "hushbox update dev --revoke GITHUB_TOKEN", .takes = HUSHBOX_OPTION_UPDATE, ONE, EACH(update),
      .flags = { VALUES_FLAG } },
    { "inspect", "[--json] NAME", "Print a sandbox's state and options, with no values",
      "hushbox inspect dev", ONE, EACH(inspect), .flags = { JSON_FLAG } },
    { "logs", "[-f] NAME", "Print what a sandbox's detached commands wrote",
      "hushbox logs -f job", ONE, EACH(logs),
      .flags = { FOLLOW_FLAG, { "raw", 0, NULL, "let the output colour and draw on the terminal" } } },
    { "events", "[-f] [--json] NAME", "Print a sandbox's starts, commands, refusals and changes",
      "hushbox events -f dev", ONE, EACH(events), .flags = { FOLLOW_FLAG, JSON_FLAG } },
    { "stats", "[--json] NAME...", "Print a running sandbox's processes, memory and CPU time",
      "hushbox stats dev", MANY, EACH(stats), .flags = { JSON_FLAG } },
    { "cp", "NAME:PATH PATH | PATH NAME:PATH", "Copy a file or a folder out or in; '-' is one file on stdout or stdin",
      "hushbox cp dev:/src/dist .", .min_operands = 2, .max_operands = 2, .run = command_cp,
      .flags = { { "recursive", 'r', NULL, "accepted from habit: folders are always copied whole" } } },
    { "diff", "[--brief] [--json] NAME", "Show the changes to a :cow workspace",
      "hushbox diff agent", ONE, EACH(diff),
      .flags = { JSON_FLAG, { "brief", 0, NULL, "one line for each path", HUSHBOX_BRIEF } } },
    { "apply", "[--force] [--json] NAME", "Write the changes to a :cow workspace back to its folder",
      "hushbox apply agent", ONE, EACH(apply),
      .flags = { JSON_FLAG,
                 { "force", 'f', NULL, "overwrite what has changed there, and keep a copy", HUSHBOX_FORCE } } },
    { "snapshot create", "NAME SNAPSHOT", "Save a sandbox's files, to start others from",
      "hushbox snapshot create dev ready", .min_operands = 2, .max_operands = 2, .operands = OPERANDS_SANDBOXES,
      .run = command_snapshot },
    { 0 },
};
/* clang-format on */
