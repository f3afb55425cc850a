#include "cli/help.h"

#include "base/span.h"

#include <stdio.h>

#define FLAG_COLUMNS 34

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

void help_each_flag(const struct cli_command *command, void (*section)(const char *title),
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
    help_each_flag(command, print_section, print_flag);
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
        help_each_flag(command, print_manual_section, print_manual_flag);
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
