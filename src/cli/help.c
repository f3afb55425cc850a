#include "cli/help.h"

#include "base/span.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FLAG_COLUMNS 34

static const struct {
    const char *shell, *script;
} scripts[] = {
    { "bash", "_hushbox() {\n"
              "    mapfile -t COMPREPLY < <(\"$1\" --complete \"${COMP_WORDS[@]:1:COMP_CWORD}\" 2>/dev/null)\n"
              "}\n"
              "complete -o default -F _hushbox hushbox\n" },
    { "zsh", "#compdef hushbox\n"
             "_hushbox() {\n"
             "    local -a found=(${(f)\"$(\"$words[1]\" --complete \"${(@)words[2,CURRENT]}\" 2>/dev/null)\"})\n"
             "    if (($#found)); then compadd -- $found; else _files; fi\n"
             "}\n"
             "if [[ $funcstack[1] == _hushbox ]]; then _hushbox; else compdef _hushbox hushbox; fi\n" },
    { "fish", "function __hushbox_complete\n"
              "    set -l words (commandline -opc)\n"
              "    set -l typed (commandline -ct)\n"
              "    $words[1] --complete $words[2..] \"$typed\" 2>/dev/null | string match -r '.+'\n"
              "end\n"
              "complete -c hushbox -f -n '__hushbox_complete >/dev/null' -a '(__hushbox_complete)'\n" },
};

/* Completion's state is global, because each_flag() passes no context to its callbacks. */
static const char *typed, *previous;
static bool previous_takes_argument;

void help_print_commands(const char *group)
{
    const struct cli_command *command;

    if (!group)
        puts("hushbox runs untrusted code that needs credentials, without handing it the credentials.\n");
    puts("Usage: hushbox COMMAND [OPTIONS]\n");
    for (size_t i = 0; (command = command_at(i)); i++)
        if (!group || strncmp(command->name, group, strlen(group)) == 0)
            printf("  %-16s %s\n", command->name, command->summary);
    if (!group)
        printf("\nExample:\n  %s\n", command_at(0)->example);
    puts("\n'hushbox COMMAND --help' lists a command's options; 'hushbox --version' prints the version.");
}

static void print_flag(const struct own_flag *flag)
{
    int width = flag->letter ? printf("  -%c, --%s", flag->letter, flag->name) : printf("      --%s", flag->name);

    if (flag->argument)
        width += printf(" %s", flag->argument);
    printf("%*s  %s\n", width < FLAG_COLUMNS ? FLAG_COLUMNS - width : 0, "", flag->help);
}

/* Visits the library's options that the command takes, and then its own flags. `section` may be NULL. */
static void each_flag(const struct cli_command *command, void (*section)(const char *title),
                      void (*flag)(const struct own_flag *flag))
{
    const struct hushbox_option *option;
    const char *title = "";

    for (size_t i = 0; (option = hushbox_option_at(i)); i++) {
        if (!(option->flags & command->takes))
            continue;
        if (section && strcmp(title, option->section) != 0)
            section(title = option->section);
        flag(&(struct own_flag){ option->name, option->letter, option->argument, option->help });
    }
    for (size_t i = 0; i < OWN_FLAGS_MAX && command->flags[i].name; i++) {
        if (section && i == 0 && strcmp(title, "General") != 0)
            section(command->takes ? "General" : "Options");
        flag(&command->flags[i]);
    }
}

static void print_section(const char *title)
{
    printf("\n%s:\n", title);
}

void help_print_command(const struct cli_command *command)
{
    printf("Usage: hushbox %s %s\n\n%s.\n\nExample:\n  %s\n", command->name, command->usage, command->summary,
           command->example);
    each_flag(command, print_section, print_flag);
}

static void print_escaped(const char *text)
{
    fputs("\\&", stdout);
    for (; *text; text++) {
        if (strchr("-\\'", *text))
            fputs(*text == '-' ? "\\-" : *text == '\\' ? "\\e" : "\\(aq", stdout);
        else
            putchar(*text);
    }
}

static void print_manual_line(const char *before, const char *text, const char *after)
{
    fputs(before, stdout);
    print_escaped(text);
    puts(after);
}

static void print_page_name(const struct cli_command *command, bool in_capitals)
{
    fputs(in_capitals ? "HUSHBOX" : "hushbox", stdout);
    if (command)
        fputs("\\-", stdout);
    for (const char *c = command ? command->name : ""; *c; c++)
        printf("%s%c", *c == ' ' ? "\\" : "", *c == ' ' ? '-' : in_capitals ? ascii_upper(*c) : *c);
}

static void print_manual_section(const char *title)
{
    printf(".SS %s\n", title);
}

static void print_manual_flag(const struct own_flag *flag)
{
    fputs(".TP\n", stdout);
    if (flag->letter)
        printf("\\fB\\-%c\\fR, ", flag->letter);
    fputs("\\fB\\-\\-", stdout);
    print_escaped(flag->name);
    print_manual_line(flag->argument ? "\\fR \\fI" : "", flag->argument ? flag->argument : "", "\\fR");
    print_manual_line("", flag->help, "");
}

static void print_manual_overview(void)
{
    const struct cli_command *command;

    puts(" \\- run untrusted code that needs credentials, without handing it the credentials\n"
         ".SH SYNOPSIS\n.B hushbox\nCOMMAND [OPTIONS]\n"
         ".SH DESCRIPTION\n"
         "The guest gets a placeholder for each secret.\n"
         "A gateway outside the sandbox swaps in the real value only for the hosts that are bound to it.\n"
         "All other egress is denied unless a rule allows it.\n"
         ".SH COMMANDS");
    for (size_t i = 0; (command = command_at(i)); i++) {
        fputs(".TP\n.BR ", stdout);
        print_page_name(command, false);
        print_manual_line(" (1)\n", command->summary, ".");
    }
    puts(".SH ENVIRONMENT\n"
         ".TP\n.B HUSHBOX_HOME\nWhere images, sandboxes and volumes are kept; by default hushbox in the XDG data "
         "folder.\n"
         ".TP\n.BR HTTPS_PROXY \", \" HTTP_PROXY \", \" NO_PROXY\nThe company proxy.");
}

void help_print_manual(const struct cli_command *command)
{
    fputs(".TH ", stdout);
    print_page_name(command, true);
    printf(" 1 \"\" \"hushbox %s\"\n.SH NAME\n", hushbox_version());
    print_page_name(command, false);
    if (command) {
        print_manual_line(" \\- ", command->summary, "");
        printf(".SH SYNOPSIS\n.B hushbox %s\n", command->name);
        print_manual_line("", command->usage, "");
        if (command->takes || command->flags[0].name)
            puts(".SH OPTIONS");
        each_flag(command, print_manual_section, print_manual_flag);
    } else {
        print_manual_overview();
    }
    print_manual_line(".SH EXAMPLE\n.EX\n", (command ? command : command_at(0))->example, "\n.EE");
    puts(".SH EXIT STATUS\n"
         "A command's own status is passed on, or 128+N for signal N.\n"
         "124 means that time ran out, 125 that hushbox failed or refused,\n"
         "126 that the command cannot be run, and 127 that it was not found.");
    puts(command ? ".SH SEE ALSO\n.BR hushbox (1)" : ".SH SEE ALSO\n.BR libhushbox (3)");
}

/* Shell completion. Each shell's script only asks `hushbox --complete`, and falls back to file names. */

int completion_print(const char *shell)
{
    for (size_t i = 0; i < COUNT(scripts); i++)
        if (strcmp(shell, scripts[i].shell) == 0)
            return fputs(scripts[i].script, stdout) < 0 ? -1 : 0;
    return -1;
}

static void offer(const char *prefix, const char *word, size_t len)
{
    char whole[1024];

    snprintf(whole, sizeof(whole), "%s%.*s", prefix, (int)len, word);
    if (strncmp(whole, typed, strlen(typed)) == 0)
        puts(whole);
}

static void offer_names(enum hushbox_kind kind)
{
    AUTO_FREE char *names = NULL;

    if (hushbox_list(kind, NULL, HUSHBOX_BRIEF, &names, NULL) < 0)
        return;
    FOR_EACH_PART (name, span_of(names), '\n')
        offer("", name.data, name.len);
}

static void offer_words(const char *words)
{
    FOR_EACH_PART (word, span_of(words), ' ')
        offer("", word.data, word.len);
}

static void consider_flag(const struct own_flag *flag)
{
    bool is_previous =
        previous[0] == '-' && (previous[1] == '-' ? strcmp(previous + 2, flag->name) == 0
                                                  : flag->letter && previous[1] == flag->letter && !previous[2]);

    previous_takes_argument |= is_previous && flag->argument;
    if (typed[0] == '-')
        offer("--", flag->name, strlen(flag->name));
}

static void offer_for(const struct cli_command *command, char **words, int count)
{
    static const enum hushbox_kind kinds[] = {
        [OPERANDS_SANDBOXES] = HUSHBOX_SANDBOX,
        [OPERANDS_IMAGES] = HUSHBOX_IMAGE,
        [OPERANDS_SNAPSHOTS] = HUSHBOX_SNAPSHOT,
        [OPERANDS_VOLUMES] = HUSHBOX_VOLUME,
    };

    for (int i = 0; i + 1 < count; i++)
        if (strcmp(words[i], "--") == 0)
            return;
    previous = count > 1 ? words[count - 2] : "";
    each_flag(command, NULL, consider_flag);
    if (typed[0] == '-')
        return;
    if (strcmp(previous, "--image") == 0 || strcmp(previous, "--from") == 0 || strcmp(previous, "--home") == 0)
        offer_names(previous[2] == 'i' ? HUSHBOX_IMAGE : previous[2] == 'f' ? HUSHBOX_SNAPSHOT : HUSHBOX_VOLUME);
    else if (strcmp(previous, "--on-foreign") == 0 || strcmp(previous, "--on-misuse") == 0)
        offer_words(strcmp(previous, "--on-foreign") == 0 ? "block pass" : "block pass stop");
    else if (!previous_takes_argument && command->operands >= OPERANDS_SANDBOXES)
        offer_names(kinds[command->operands]);
}

void completion_offer(char **words, int count)
{
    const struct cli_command *command;
    const char *last = "";

    typed = count ? words[count - 1] : "";
    for (size_t i = 0; (command = command_at(i)); i++) {
        size_t len = strcspn(command->name, " ");
        const char *second = command->name[len] ? command->name + len + 1 : NULL;

        if (count <= 1 && strncmp(last, command->name, len + 1) != 0)
            offer("", command->name, len);
        last = command->name;
        if (count <= 1 || strlen(words[0]) != len || strncmp(words[0], command->name, len) != 0)
            continue;
        if (second && count == 2)
            offer("", second, strlen(second));
        else if (!second || strcmp(words[1], second) == 0)
            offer_for(command, words + (second ? 2 : 1), count - (second ? 2 : 1));
    }
}
