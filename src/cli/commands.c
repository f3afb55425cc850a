#include "cli/commands.h"

#include "base/fd.h"
#include "base/json_writer.h"
#include "cli/attach.h"
#include "cli/caller_output.h"
#include "cli/help.h"
#include "cli/print.h"
#include "cli/review_commands.h"
#include "cli/services.h"
#include "cli/store_commands.h"

#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#define DEFAULT_GRACE_SECONDS 10

int command_exec_helper(const char *name, char **argv)
{
    /* Where the helpers are, relative to this program: in an install, and in the build tree. */
    static const char *const places[] = { "../libexec/hushbox", "." };
    char here[PATH_MAX] = "", path[PATH_MAX + 64];
    char *slash = readlink("/proc/self/exe", here, sizeof(here) - 1) > 0 ? strrchr(here, '/') : NULL;

    for (size_t i = 0; slash && i < COUNT(places) && (i == 0 || errno == ENOENT); i++) {
        snprintf(path, sizeof(path), "%.*s/%s/%s", (int)(slash - here), here, places[i], name);
        execv(path, argv);
    }
    return refuse("cannot run %s: %s; install hushbox again, and move an install only as a whole", name,
                  strerror(errno));
}

/* The commands that start something: run, create and exec. */

/* The operands past the first `skipped` are the command. */
static int resolve(struct invocation *invocation, int skipped)
{
    int r = hushbox_spec_set_command(invocation->spec, (const char *const *)invocation->operands + skipped,
                                     &invocation->error);

    if (r < 0 || (r = hushbox_spec_resolve(invocation->spec, HUSHBOX_WIPE_ENVIRONMENT, &invocation->error)) < 0)
        hushbox_spec_report_refusal(invocation->spec);
    return r;
}

static int print_plan(struct invocation *invocation)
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
    int r = hushbox_create(invocation->spec, flags, &sandbox, &invocation->error);

    if (r < 0)
        return finish(invocation, r);
    puts(hushbox_sandbox_name(sandbox));
    forget_values(invocation);

    int status = finish(invocation, 0);
    if (is_held && status == 0)
        fd_drain(STDIN_FILENO);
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
        return print_plan(invocation);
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
    return hushbox_spec_get(invocation->spec, "dry-run") ? print_plan(invocation) : create(invocation, 0);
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

/* The commands that act on named sandboxes. */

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
    AUTO_FREE char *bytes = NULL;
    char chunk[65536];
    size_t len = 0, n;

    if (strcmp(invocation->operands[0], "-") != 0)
        return hushbox_sandbox_copy_in(sandbox, invocation->operands[0], invocation->operands[1], &invocation->error);

    FILE *memory = open_memstream(&bytes, &len);
    while (memory && (n = fread(chunk, 1, sizeof(chunk), stdin)) && fwrite(chunk, 1, n, memory) == n)
        continue;
    if (!memory || fclose(memory) != 0 || !feof(stdin))
        return refuse("cannot read stdin: %s", strerror(errno));
    return hushbox_sandbox_write_file(sandbox, invocation->operands[1], bytes, len, &invocation->error);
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
    FOR_EACH_PART (name, span_of(text), '\n')
        if (strv_add(&names, name) < 0)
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

/* The services, and the commands that start no sandbox. */

static int command_remote(struct invocation *invocation)
{
    (void)invocation;
    return command_exec_helper("hushbox-remote", (char *[]){ "hushbox-remote", "remote", NULL });
}

static int command_policy_check(struct invocation *invocation)
{
    bool allowed = false;
    int r = hushbox_policy_check(invocation->spec, invocation->operands[0], argument_of(invocation, "resolves-to"),
                                 invocation->flags, &allowed, &invocation->text, &invocation->error);
    int status = finish(invocation, r);

    return status ? status : !allowed;
}

static int command_policy_show(struct invocation *invocation)
{
    return finish(invocation,
                  hushbox_policy_show(invocation->spec, invocation->flags, &invocation->text, &invocation->error));
}

static int command_trust(struct invocation *invocation)
{
    int r = 0;

    if (!argument_of(invocation, "folder")) {
        if (invocation->operand_count > 1)
            return refuse("name one file at a time, and read what it grants");
        return finish(invocation,
                      hushbox_trust(invocation->operands[0], invocation->flags, &invocation->text, &invocation->error));
    }
    if (invocation->operand_count == 0)
        return refuse("name the folder that you have checked, as in 'hushbox trust --folder ~/project'");
    for (char **folder = invocation->operands; *folder && r == 0; folder++)
        r = hushbox_trust_folder(*folder, &invocation->error);
    return finish(invocation, r);
}

static int command_doctor(struct invocation *invocation)
{
    bool usable = false;
    int status = finish(invocation, hushbox_doctor(invocation->flags, &usable, &invocation->text, &invocation->error));

    return status ? status : !usable;
}

static int command_vm_setup(struct invocation *invocation)
{
    return finish(invocation,
                  hushbox_vm_setup(invocation->spec, argument_of(invocation, "kernel"), &invocation->error));
}

static int command_completion(struct invocation *invocation)
{
    return completion_print(invocation->operands[0]) < 0 ? refuse("name a shell: bash, zsh or fish")
                                                         : finish(invocation, 0);
}

static int command_manual(struct invocation *invocation)
{
    const struct cli_command *command = NULL;
    char **words = invocation->operands, name[64] = "";

    if (words[0])
        snprintf(name, sizeof(name), "%s%s%s", words[0], words[1] ? " " : "", words[1] ? words[1] : "");
    for (size_t i = 0; name[0] && (command = command_at(i)) && strcmp(command->name, name) != 0; i++)
        continue;
    if (name[0] && !command)
        return refuse("there is no such command; 'hushbox --help' lists them");
    help_print_manual(command);
    return finish(invocation, 0);
}

/* clang-format off */
#define ANY_NUMBER 1000000
#define JSON_FLAG { "json", 0, NULL, "print JSON", HUSHBOX_JSON }
#define VALUES_FLAG \
    { "values-fd", 0, "N", "read NAME=VALUE entries, each ended by a NUL, as if they were your variables" }
#define EACH(action) .run = command_each, .act = (action)
#define ONE .min_operands = 1, .max_operands = 1, .operands = OPERANDS_SANDBOXES
#define MANY .min_operands = 1, .max_operands = ANY_NUMBER, .operands = OPERANDS_SANDBOXES
#define OF_RUN .max_operands = ANY_NUMBER, .operands = OPERANDS_SANDBOXES
#define FOLLOW_FLAG { "follow", 'f', NULL, "go on until the sandbox stops", HUSHBOX_FOLLOW }
#define LISTS .run = command_list_stored, .flags = { JSON_FLAG, { "quiet", 'q', NULL, "print only names", HUSHBOX_BRIEF } }
#define REMOVES .min_operands = 1, .max_operands = ANY_NUMBER, .run = command_remove_stored
#define TRANSFERS .takes = HUSHBOX_OPTION_TRANSFER, .min_operands = 2, .max_operands = 2
#define COUNT_FLAG { "max-sandboxes", 0, "N", "for each caller, and as many snapshots (default: 100)" }

static const struct cli_command commands[] = {
    { "run", "[OPTIONS] [--] [COMMAND...]", "Run a command, or a shell, in a fresh sandbox",
      "hushbox run --secret OPENAI_API_KEY@api.openai.com -- python3 agent.py",
      .takes = HUSHBOX_OPTION_RUN, .runs_command = true, .flags = { VALUES_FLAG }, .run = command_run },
    { "create", "NAME [OPTIONS] [-- COMMAND...]", "Make a named sandbox, and start it",
      "hushbox create dev --image debian:12 --secret GITHUB_TOKEN@github.com",
      .takes = HUSHBOX_OPTION_RUN, .runs_command = true, .min_operands = 1, .run = command_create,
      .flags = { VALUES_FLAG,
                 { "hold", 0, NULL, "stay until stdin ends; the sandbox is removed when this command ends" } } },
    { "exec", "NAME [OPTIONS] [--] [COMMAND...]", "Run a command, or a shell, in a named sandbox",
      "hushbox exec dev -- git status", .takes = HUSHBOX_OPTION_EXEC, .runs_command = true, .min_operands = 1,
      .operands = OPERANDS_SANDBOXES, .flags = { VALUES_FLAG }, .run = command_exec },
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
    { "diff", "[--brief] [--json] [NAME] [-- PATH...]",
      "Show held files and :cow changes (default: of the latest run here)",
      "hushbox diff agent", OF_RUN, .run = command_diff,
      .flags = { JSON_FLAG, { "brief", 0, NULL, "one line for each path", HUSHBOX_BRIEF } } },
    { "apply", "[--force] [--json] [NAME] [-- PATH...]", "Write held files and :cow changes to the host's folders",
      "hushbox apply agent -- .vscode/tasks.json", OF_RUN, .run = command_apply,
      .flags = { JSON_FLAG,
                 { "force", 'f', NULL, "win conflicts and keep a copy; never drops a value", HUSHBOX_FORCE } } },
    { "discard", "[NAME] [-- PATH...]", "Drop held files and :cow changes",
      "hushbox discard -- .git/hooks", OF_RUN, .run = command_discard },
    { "undo", "[--json] [NAME] [-- PATH...]", "Put the workspace back as it was before a run",
      "hushbox undo -- src", OF_RUN, .run = command_undo, .flags = { JSON_FLAG } },
    { "snapshot create", "NAME SNAPSHOT", "Save a sandbox's files, to start others from",
      "hushbox snapshot create dev ready", .min_operands = 2, .max_operands = 2, .operands = OPERANDS_SANDBOXES,
      .run = command_snapshot },
    { "snapshot ls", "[--json]", "List the snapshots", "hushbox snapshot ls", LISTS },
    { "snapshot rm", "SNAPSHOT...", "Remove a snapshot; its forks keep working",
      "hushbox snapshot rm ready", REMOVES, .operands = OPERANDS_SNAPSHOTS },
    { "snapshot export", "SNAPSHOT FILE", "Write a snapshot as an OCI archive; '-' is stdout",
      "hushbox snapshot export ready ready.tar", TRANSFERS, .operands = OPERANDS_SNAPSHOTS, .run = command_export },
    { "snapshot import", "FILE SNAPSHOT", "Read an exported snapshot; '-' is stdin",
      "hushbox snapshot import ready.tar ready", TRANSFERS, .run = command_import },
    { "pull", "[OPTIONS] REF", "Fetch an image from a registry",
      "hushbox pull debian:12", .takes = HUSHBOX_OPTION_PULL, .min_operands = 1, .max_operands = 1,
      .operands = OPERANDS_IMAGES, .run = command_pull },
    { "image import", "FILE REF", "Read an OCI or Docker archive, or a root file system's tar; '-' is stdin",
      "docker save app | hushbox image import - app:1", TRANSFERS, .run = command_import },
    { "image ls", "[--json]", "List the images", "hushbox image ls", LISTS },
    { "image rm", "REF...", "Remove an image; what is built on it keeps working",
      "hushbox image rm debian:12", REMOVES, .operands = OPERANDS_IMAGES },
    { "image prune", "", "Remove the images on which no sandbox or snapshot is built",
      "hushbox image prune", .run = command_prune },
    { "volume create", "VOLUME", "Make a named volume, as its first use would",
      "hushbox volume create cache", .min_operands = 1, .max_operands = 1, .run = command_volume_create },
    { "volume ls", "[--json]", "List the volumes", "hushbox volume ls", LISTS },
    { "volume rm", "VOLUME...", "Remove a volume and its files",
      "hushbox volume rm cache", REMOVES, .operands = OPERANDS_VOLUMES },
    { "mcp", "[OPTIONS]", "Serve MCP on stdio; the options are all that the model may have",
      "hushbox mcp --image python:3.12 --allow example.com --timeout 10m",
      .takes = HUSHBOX_OPTION_GRANT, .is_service = true, .run = service_mcp, .flags = { COUNT_FLAG } },
    { "serve", "--listen ADDRESS:PORT --tokens FILE [OPTIONS]",
      "Serve the HTTP API; the options are all that a tenant may have",
      "hushbox serve --listen 127.0.0.1:8080 --tokens tokens.env --allow-image 'debian:*' --ttl 2h",
      .takes = HUSHBOX_OPTION_GRANT, .is_service = true, .run = service_http,
      .flags = { { "listen", 0, "ADDRESS:PORT", "off loopback, it needs TLS" },
                 { "tokens", 0, "FILE", "lines of TENANT=TOKEN" },
                 { "tls-cert", 0, "FILE", "the server's certificates, in PEM" },
                 { "tls-key", 0, "FILE", "and their key" },
                 { "behind-tls-proxy", 0, NULL, "a proxy in front provides TLS" },
                 { "rate", 0, "N", "requests a second for each tenant (default: 100)" }, COUNT_FLAG } },
    { "policy check", "[OPTIONS] HOST:PORT",
      "Print allow (status 0) or deny (status 1), and why, without sending anything",
      "hushbox policy check --allow '*.example.com' api.example.com:443",
      .takes = HUSHBOX_OPTION_POLICY, .min_operands = 1, .max_operands = 1, .run = command_policy_check,
      .flags = { JSON_FLAG, { "resolves-to", 0, "ADDRESS", "take the name to have this address" } } },
    { "policy show", "[OPTIONS]", "Print the effective rules, with their carve-outs",
      "hushbox policy show --allow 10.0.0.0/8 --protect 10.96.0.0/12",
      .takes = HUSHBOX_OPTION_POLICY, .flags = { JSON_FLAG }, .run = command_policy_show },
    { "trust", "[OPTIONS] [FILE]", "Show what a config or CA file grants, and trust its content (default: hushbox.yaml)",
      "hushbox trust ci.yaml", .max_operands = ANY_NUMBER, .run = command_trust,
      .flags = { JSON_FLAG,
                 { "folder", 0, NULL, "take folders instead: forget that earlier guests could write them" } } },
    { "doctor", "[--json]", "Try what can be enforced here, and name the cure for each gap",
      "hushbox doctor", .flags = { JSON_FLAG }, .run = command_doctor },
    { "vm setup", "[OPTIONS]", "Boot a kernel once, and save the template from which VMs start",
      "hushbox vm setup --memory 2g", .takes = HUSHBOX_OPTION_VM_SETUP, .run = command_vm_setup,
      .flags = { { "kernel", 0, "PATH", "a vmlinuz with its modules (default: the distribution's)" } } },
    { "remote", "", "Be the far end of --host, which runs this through ssh",
      "ssh build.example.com hushbox remote --help", .run = command_remote },
    { "completion", "bash|zsh|fish", "Print a shell's completion script",
      "source <(hushbox completion bash)", .min_operands = 1, .max_operands = 1, .run = command_completion },
    { "manual", "[COMMAND]", "Print a manual page",
      "hushbox manual run | man -l -", .max_operands = 2, .run = command_manual },
};
/* clang-format on */

const struct cli_command *command_at(size_t index)
{
    return index < COUNT(commands) ? &commands[index] : NULL;
}
