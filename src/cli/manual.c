/* Manual pages, from the same tables as --help. The build writes them. */
#include "cli/cli.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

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

static void print_line(const char *before, const char *text, const char *after)
{
    fputs(before, stdout);
    print_escaped(text);
    puts(after);
}

static void print_page_name(const struct command *command, bool in_capitals)
{
    fputs(in_capitals ? "HUSHBOX" : "hushbox", stdout);
    if (command)
        fputs("\\-", stdout);
    for (const char *c = command ? command->name : ""; *c; c++)
        printf("%s%c", *c == ' ' ? "\\" : "", *c == ' ' ? '-' : in_capitals ? toupper(*c) : *c);
}

static void print_section(const char *title)
{
    printf(".SS %s\n", title);
}

static void print_flag(char letter, const char *name, const char *argument, const char *help)
{
    fputs(".TP\n", stdout);
    if (letter)
        printf("\\fB\\-%c\\fR, ", letter);
    fputs("\\fB\\-\\-", stdout);
    print_escaped(name);
    print_line(argument ? "\\fR \\fI" : "", argument ? argument : "", "\\fR");
    print_line("", help, "");
}

static void print_overview(void)
{
    const struct command *command;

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
        print_line(" (1)\n", command->summary, ".");
    }
    puts(".SH ENVIRONMENT\n"
         ".TP\n.B HUSHBOX_HOME\nWhere images, sandboxes and volumes are kept; by default hushbox in the XDG data "
         "folder.\n"
         ".TP\n.BR HTTPS_PROXY \", \" HTTP_PROXY \", \" NO_PROXY\nThe company proxy.");
}

void manual_print(const struct command *command)
{
    fputs(".TH ", stdout);
    print_page_name(command, true);
    printf(" 1 \"\" \"hushbox %s\"\n.SH NAME\n", hushbox_version());
    print_page_name(command, false);
    if (command) {
        print_line(" \\- ", command->summary, "");
        printf(".SH SYNOPSIS\n.B hushbox %s\n", command->name);
        print_line("", command->usage, "");
        if (command->takes || command->flags[0].name)
            puts(".SH OPTIONS");
        help_each_flag(command, print_section, print_flag);
    } else {
        print_overview();
    }
    print_line(".SH EXAMPLE\n.EX\n", (command ? command : command_at(0))->example, "\n.EE");
    puts(".SH EXIT STATUS\n"
         "A command's own status is passed on, or 128+N for signal N.\n"
         "124 means that time ran out, 125 that hushbox failed or refused,\n"
         "126 that the command cannot be run, and 127 that it was not found.");
    puts(command ? ".SH SEE ALSO\n.BR hushbox (1)" : ".SH SEE ALSO\n.BR libhushbox (3)");
}
