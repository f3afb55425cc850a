#include "cli/arguments.h"

#include "base/fd.h"
#include "cli/print.h"

#include <limits.h>
#include <stdio.h>

#define FLAG_MAX_BYTES 64
#define VALUES_MAX_BYTES (16 * MIB)

struct parser {
    const struct cli_command *command;
    char **next;
    struct invocation *out;
    struct hushbox_error *error;
    bool failed; /* parsing goes on, to wipe every value and to find --status-file */
};

/* Where the next error goes: only the first is kept. */
static struct hushbox_error *error_slot(const struct parser *parser)
{
    return parser->failed ? NULL : parser->error;
}

static void fail(struct parser *parser, const char *before, const char *name, const char *after)
{
    if (!parser->failed)
        snprintf(parser->error->message, sizeof(parser->error->message), "%s%s%s; see 'hushbox %s --help'", before,
                 name, after, parser->command->name);
    parser->failed = true;
}

static char *take_argument(struct parser *parser, const char *name, char *attached)
{
    if (attached)
        return attached;
    if (*parser->next && strcmp(*parser->next, "--") != 0)
        return *parser->next++;
    fail(parser, "--", name, " needs an argument");
    return NULL;
}

static void wipe(char *argument)
{
    /* The name of a variable may stay, as it helps whoever reads a process list. */
    char *equals = strchr(argument, '=');
    bool is_named = equals && !memchr(argument, ':', (size_t)(equals - argument));
    char *value = is_named ? equals + 1 : argument;

    if (is_named || strchr(argument, '@'))
        explicit_bzero(value, strlen(value));
}

static void apply(struct parser *parser, const struct hushbox_option *option, char *attached)
{
    char *argument = option->argument ? take_argument(parser, option->name, attached) : attached;

    /* The policy commands take a whole run's options, so that a command line can be tried as it is. */
    if (!(option->flags &
          (parser->command->takes == HUSHBOX_OPTION_POLICY ? HUSHBOX_OPTION_RUN : parser->command->takes)))
        fail(parser, "--", option->name,
             parser->command->takes == HUSHBOX_OPTION_EXEC && (option->flags & HUSHBOX_OPTION_UPDATE)
                 ? " does not apply here; give it to 'hushbox update'"
                 : " does not apply here");
    if ((argument || !option->argument) &&
        hushbox_spec_set(parser->out->spec, option->name, argument, error_slot(parser)) < 0)
        parser->failed = true;
    if (argument && (option->flags & HUSHBOX_OPTION_SENSITIVE))
        wipe(argument);
}

/* An open descriptor, or -1. It is marked close-on-exec, so that no program that we start gets it. */
static int descriptor_of(const char *number)
{
    char *end;
    long fd = strtol(number, &end, 10);

    if (end == number || *end || fd < 0 || fd > INT_MAX ||
        fcntl((int)fd, fd > STDERR_FILENO ? F_SETFD : F_GETFD, FD_CLOEXEC) < 0)
        return -1;
    return (int)fd;
}

static void apply_own(struct parser *parser, const struct own_flag *flag, char *attached)
{
    if (attached && !flag->argument)
        fail(parser, "--", flag->name, " takes no argument");
    parser->out->own[flag - parser->command->flags] = flag->argument ? take_argument(parser, flag->name, attached) : "";
    parser->out->flags |= flag->sets;
}

/* Finds one of the command's own flags: by `letter` if `name` is NULL. */
static const struct own_flag *find_own(const struct cli_command *command, const char *name, char letter)
{
    for (const struct own_flag *flag = command->flags; flag < command->flags + OWN_FLAGS_MAX && flag->name; flag++)
        if (name ? strcmp(name, flag->name) == 0 : letter == flag->letter)
            return flag;
    return NULL;
}

const char *argument_of(const struct invocation *invocation, const char *flag)
{
    const struct own_flag *found = find_own(invocation->command, flag, 0);

    return found ? invocation->own[found - invocation->command->flags] : NULL;
}

static void parse_long(struct parser *parser, char *word)
{
    size_t len = strcspn(word, "=");
    char *attached = word[len] ? word + len + 1 : NULL;
    char name[FLAG_MAX_BYTES];

    snprintf(name, sizeof(name), "%.*s", (int)len, word);

    if (strcmp(name, "report-fd") == 0) {
        const char *number = take_argument(parser, name, attached);

        if (number && (report_fd = descriptor_of(number)) < 0)
            fail(parser, "--", name, " takes the number of an open descriptor");
        return;
    }

    const struct own_flag *flag = find_own(parser->command, name, 0);
    if (flag) {
        apply_own(parser, flag, attached);
        return;
    }
    const struct hushbox_option *option = hushbox_option_find(name, error_slot(parser));
    if (option)
        apply(parser, option, attached);
    else
        parser->failed = true;
}

static void parse_letters(struct parser *parser, char *letters)
{
    for (; *letters; letters++) {
        const struct own_flag *flag = find_own(parser->command, NULL, *letters);
        const struct hushbox_option *option = NULL;

        for (size_t i = 0; !flag && (option = hushbox_option_at(i)) && option->letter != *letters; i++)
            continue;
        if (!flag && !option) {
            char shown[] = { (char)(*letters > ' ' && *letters <= '~' ? *letters : '?'), '\0' };

            fail(parser, "unknown option -", shown, "");
            return;
        }

        bool has_argument = flag ? flag->argument : option->argument;
        char *attached = has_argument && letters[1] ? letters + 1 + (letters[1] == '=') : NULL;
        if (flag)
            apply_own(parser, flag, attached);
        else
            apply(parser, option, attached);
        if (has_argument)
            return;
    }
}

int arguments_parse(char **argv, struct invocation *out)
{
    const struct cli_command *command = out->command;
    struct parser parser = { .command = command, .next = argv, .out = out, .error = &out->error };
    char usage[256];
    bool flags_ended = false;

    /* Operands are gathered at the front of `argv`, over flags that have been read. */
    out->operands = argv;
    while (*parser.next) {
        char *word = *parser.next++;

        if (flags_ended || word[0] != '-' || !word[1]) {
            argv[out->operand_count++] = word;
            out->before_dashes += !flags_ended;
            flags_ended |= command->runs_command && !parser.failed && out->operand_count > command->min_operands;
        } else if (strcmp(word, "--") == 0) {
            flags_ended = true;
        } else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
            return 1;
        } else if (word[1] == '-') {
            parse_long(&parser, word + 2);
        } else {
            parse_letters(&parser, word + 1);
        }
    }
    argv[out->operand_count] = NULL;
    snprintf(usage, sizeof(usage), "%s %s", command->name, command->usage);
    if (out->operand_count < command->min_operands ||
        (!command->runs_command && out->operand_count > command->max_operands))
        fail(&parser, "usage: hushbox ", usage, "");
    return parser.failed ? -EINVAL : 0;
}

int arguments_read_values(struct invocation *invocation)
{
    const char *number = argument_of(invocation, "values-fd");
    AUTO_BUF struct buf entries = { 0 };
    int r = 0;

    if (number && fd_read_all(descriptor_of(number), &entries, VALUES_MAX_BYTES - 1) < 0) {
        snprintf(invocation->error.message, sizeof(invocation->error.message),
                 "cannot read --values-fd; give the number of an open descriptor, with less than 16 MiB on it");
        return -EINVAL;
    }
    for (struct span rest = buf_span(&entries); rest.len && r == 0;) {
        char *value = (char *)span_next(&rest, '\0').data, *name = strsep(&value, "=");

        r = hushbox_spec_give(invocation->spec, name, value ? value : "", &invocation->error);
    }
    return r < 0 ? -EINVAL : 0;
}

void arguments_wipe_environment(void)
{
    /* The three variables that stay are those through which the store is found. */
    for (char **entry = environ; entry && *entry; entry++)
        if (!span_among(span_until(span_of(*entry), "="), "HOME HUSHBOX_HOME XDG_DATA_HOME"))
            explicit_bzero(*entry, strlen(*entry));
}
