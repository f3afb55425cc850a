#include "cli/cli.h"

#include <stdio.h>
#include <string.h>

#define FLAG_COLUMNS 30

void help_print_commands(const struct command *commands, size_t count)
{
    puts("hushbox runs untrusted code that needs credentials, without handing it the credentials.\n\n"
         "Usage: hushbox COMMAND [OPTIONS]\n");
    for (size_t i = 0; i < count; i++)
        printf("  %-16s %s\n", commands[i].name, commands[i].summary);
    printf("\nExample:\n  %s\n\n'hushbox COMMAND --help' lists a command's options; 'hushbox --version' prints the "
           "version.\n",
           commands[0].example);
}

static void print_flag(char letter, const char *name, const char *argument, const char *help)
{
    int width = letter ? printf("  -%c, --%s", letter, name) : printf("      --%s", name);

    if (argument)
        width += printf(" %s", argument);
    printf("%*s  %s\n", width < FLAG_COLUMNS ? FLAG_COLUMNS - width : 0, "", help);
}

void help_print_command(const struct command *command)
{
    const struct hushbox_option *option;
    const char *section = "";

    printf("Usage: hushbox %s\n\n%s.\n\nExample:\n  %s\n", command->usage, command->summary, command->example);
    for (size_t i = 0; i < OWN_FLAGS_MAX && command->flags[i].name; i++) {
        if (i == 0)
            puts("\nOptions:");
        print_flag(0, command->flags[i].name, command->flags[i].argument, command->flags[i].help);
    }
    for (size_t i = 0; command->takes != TAKES_NO_OPTIONS && (option = hushbox_option_at(i)); i++) {
        if (command->takes == TAKES_POLICY && !(option->flags & HUSHBOX_OPTION_POLICY))
            continue;
        if (strcmp(section, option->section) != 0)
            printf("\n%s:\n", section = option->section);
        print_flag(option->letter, option->name, option->argument, option->help);
    }
}
