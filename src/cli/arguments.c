/* Reads flags by the library's table of options. No error echoes a flag's argument or an operand. */
#include "cli/cli.h"

#include <stdio.h>
#include <string.h>

#define NAME_MAX_BYTES 64

struct parser {
    const struct command *command;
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

    if (parser->command->takes == TAKES_NO_OPTIONS)
        fail(parser, "--", option->name, " does not apply here");
    if ((argument || !option->argument) &&
        hushbox_spec_set(parser->out->spec, option->name, argument, error_slot(parser)) < 0)
        parser->failed = true;
    if (argument && (option->flags & HUSHBOX_OPTION_SENSITIVE))
        wipe(argument);
}

static void parse_long(struct parser *parser, char *word)
{
    size_t len = strcspn(word, "=");
    char *attached = word[len] ? word + len + 1 : NULL;
    char name[NAME_MAX_BYTES];

    snprintf(name, sizeof(name), "%.*s", (int)len, word);
    for (size_t i = 0; i < OWN_FLAGS_MAX && parser->command->flags[i].name; i++) {
        const struct own_flag *flag = &parser->command->flags[i];

        if (strcmp(name, flag->name) != 0)
            continue;
        if (attached && !flag->argument)
            fail(parser, "--", flag->name, " takes no argument");
        parser->out->own[i] = flag->argument ? take_argument(parser, flag->name, attached) : "";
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
        const struct hushbox_option *option;

        for (size_t i = 0; (option = hushbox_option_at(i)) && option->letter != *letters; i++)
            continue;
        if (!option) {
            char shown[] = { (char)(*letters > ' ' && *letters <= '~' ? *letters : '?'), '\0' };

            fail(parser, "unknown option -", shown, "");
            return;
        }
        apply(parser, option, option->argument && letters[1] ? letters + 1 + (letters[1] == '=') : NULL);
        if (option->argument)
            return;
    }
}

int arguments_parse(const struct command *command, char **argv, struct invocation *out, struct hushbox_error *error)
{
    struct parser parser = { .command = command, .next = argv, .out = out, .error = error };
    bool flags_ended = false;

    /* Operands are gathered at the front of `argv`, over flags that have been read. */
    out->operands = argv;
    while (*parser.next) {
        char *word = *parser.next++;

        if (flags_ended || word[0] != '-' || !word[1]) {
            argv[out->operand_count++] = word;
            flags_ended |= command->runs_command && !parser.failed;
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
    if (!command->runs_command &&
        (out->operand_count < command->min_operands || out->operand_count > command->max_operands))
        fail(&parser, "usage: hushbox ", command->usage, "");
    return parser.failed ? -1 : 0;
}
