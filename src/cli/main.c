/* The commands. */
#include "cli/cli.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

enum {
    FLAG_JSON,
    FLAG_RESOLVES_TO
};
#define JSON_FLAG [FLAG_JSON] = { "json", NULL, "print JSON" }

int refuse(const char *format, ...)
{
    char message[sizeof(struct hushbox_error)];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    fprintf(stderr, "hushbox: %s\n", message);
    return HUSHBOX_EXIT_REFUSED;
}

static int finish_output(int status)
{
    return fflush(stdout) == 0 ? status : refuse("cannot write the output: %s", strerror(errno));
}

/* Ends a command whose result is `text`, unless `r` says that it failed. */
static int print_result(int r, char *text, int status, const struct hushbox_error *error)
{
    if (r < 0)
        return refuse("%s", error->message);
    fputs(text, stdout);
    free(text);
    return finish_output(status);
}

static unsigned output_flags(const struct invocation *invocation)
{
    return invocation->own[FLAG_JSON] ? HUSHBOX_JSON : 0;
}

static int command_run(struct invocation *invocation)
{
    struct hushbox_start_options options = { .size = sizeof(options) };
    struct hushbox_process *process;
    struct hushbox_error error;
    char *text = NULL;

    if (hushbox_spec_set_command(invocation->spec, (const char *const *)invocation->operands, &error) < 0 ||
        hushbox_spec_resolve(invocation->spec, HUSHBOX_WIPE_ENVIRONMENT, &error) < 0) {
        hushbox_spec_report_refusal(invocation->spec);
        return refuse("%s", error.message);
    }
    if (hushbox_spec_get(invocation->spec, "dry-run")) {
        int r = hushbox_spec_describe(invocation->spec, &text, &error);

        return print_result(r, text, EXIT_SUCCESS, &error);
    }
    attach_prepare(invocation->spec, &options);
    if (hushbox_run(invocation->spec, &options, &process, &error) < 0)
        return refuse("%s", error.message);

    bool quiet = hushbox_spec_get(invocation->spec, "quiet");
    /* With it go this process's copies of the values. */
    hushbox_spec_free(invocation->spec);
    invocation->spec = NULL;
    int status = attach(process, &options, quiet);
    hushbox_process_free(process);
    return status;
}

static int command_policy_check(struct invocation *invocation)
{
    struct hushbox_error error;
    bool allowed = false;
    char *text = NULL;
    int r = hushbox_policy_check(invocation->spec, invocation->operands[0], invocation->own[FLAG_RESOLVES_TO],
                                 output_flags(invocation), &allowed, &text, &error);

    return print_result(r, text, !allowed, &error);
}

static int command_policy_show(struct invocation *invocation)
{
    struct hushbox_error error;
    char *text = NULL;
    int r = hushbox_policy_show(invocation->spec, output_flags(invocation), &text, &error);

    return print_result(r, text, EXIT_SUCCESS, &error);
}

static int command_doctor(struct invocation *invocation)
{
    struct hushbox_error error;
    bool usable = false;
    char *text = NULL;
    int r = hushbox_doctor(output_flags(invocation), &usable, &text, &error);

    return print_result(r, text, !usable, &error);
}

static const struct command commands[] = {
    {
        .name = "run",
        .usage = "run [OPTIONS] [--] [COMMAND...]",
        .summary = "Run a command, or a shell, in a fresh sandbox",
        .example = "hushbox run --secret OPENAI_API_KEY@api.openai.com -- python3 agent.py",
        .takes = TAKES_ALL_OPTIONS,
        .runs_command = true,
        .run = command_run,
    },
    {
        .name = "policy check",
        .usage = "policy check [OPTIONS] HOST:PORT",
        .summary = "Print allow (status 0) or deny (status 1), and why, without sending anything",
        .example = "hushbox policy check --allow '*.example.com' api.example.com:443",
        .takes = TAKES_POLICY,
        .min_operands = 1,
        .max_operands = 1,
        .flags = { JSON_FLAG, [FLAG_RESOLVES_TO] = { "resolves-to", "ADDRESS", "take the name to have this address" } },
        .run = command_policy_check,
    },
    {
        .name = "policy show",
        .usage = "policy show [OPTIONS]",
        .summary = "Print the effective rules, with their carve-outs",
        .example = "hushbox policy show --allow 10.0.0.0/8 --protect 10.96.0.0/12",
        .takes = TAKES_POLICY,
        .flags = { JSON_FLAG },
        .run = command_policy_show,
    },
    {
        .name = "doctor",
        .usage = "doctor [--json]",
        .summary = "Try what can be enforced here, and name the cure for each gap",
        .example = "hushbox doctor",
        .flags = { JSON_FLAG },
        .run = command_doctor,
    },
};

/* How many words of `argv` are the command's name; 0 if it is another. */
static int match(const struct command *command, char **argv)
{
    size_t len = strcspn(command->name, " ");

    if (strlen(argv[0]) != len || strncmp(argv[0], command->name, len) != 0)
        return 0;
    if (!command->name[len])
        return 1;
    return argv[1] && strcmp(argv[1], command->name + len + 1) == 0 ? 2 : 0;
}

static bool is_help(const char *word)
{
    return word && (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0);
}

static int dispatch(const struct command *command, char **argv, bool wants_help)
{
    struct invocation invocation = { 0 };
    struct hushbox_error error;
    int status;

    if (hushbox_spec_new(&invocation.spec, &error) < 0)
        return refuse("%s", error.message);
    int r = wants_help ? 1 : arguments_parse(command, argv, &invocation, &error);
    if (r > 0) {
        help_print_command(command);
        status = finish_output(EXIT_SUCCESS);
    } else if (r < 0) {
        hushbox_spec_report_refusal(invocation.spec);
        status = refuse("%s", error.message);
    } else {
        status = command->run(&invocation);
    }
    hushbox_spec_free(invocation.spec);
    return status;
}

int main(int argc, char **argv)
{
    /* Or the first descriptors that we open would be taken for stdin, stdout and stderr. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return HUSHBOX_EXIT_REFUSED;
    /* Values pass through this process, so no core dump and no debugger of the same user may read it. */
    prctl(PR_SET_DUMPABLE, 0);

    if (argc < 2)
        return refuse("name a command, as in 'hushbox run -- echo hello'; 'hushbox --help' lists them");
    if (strcmp(argv[1], "--version") == 0 || strcmp(argv[1], "version") == 0) {
        printf("hushbox %s\n", hushbox_version());
        return finish_output(EXIT_SUCCESS);
    }
    bool wants_help = is_help(argv[1]);
    char **words = argv + 1 + wants_help;
    for (size_t i = 0; i < COUNT(commands) && *words; i++) {
        int len = match(&commands[i], words);

        if (len)
            return dispatch(&commands[i], words + len, wants_help);
    }
    if (!wants_help && !is_help(argv[2]))
        return refuse("unknown or incomplete command; to run a program, write 'hushbox run -- PROGRAM', or see "
                      "'hushbox --help'");
    help_print_commands(commands, COUNT(commands));
    return finish_output(EXIT_SUCCESS);
}
