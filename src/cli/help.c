#include "cli/cli.h"

#include <stdio.h>
#include <string.h>

#define FLAG_COLUMNS 34

void help_print_commands(const char *group)
{
    const struct command *command;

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

static void print_flag(char letter, const char *name, const char *argument, const char *help)
{
    int width = letter ? printf("  -%c, --%s", letter, name) : printf("      --%s", name);

    if (argument)
        width += printf(" %s", argument);
    printf("%*s  %s\n", width < FLAG_COLUMNS ? FLAG_COLUMNS - width : 0, "", help);
}

void help_each_flag(const struct command *command, void (*section)(const char *title),
                    void (*flag)(char letter, const char *name, const char *argument, const char *help))
{
    const struct hushbox_option *option;
    const char *title = "";

    for (size_t i = 0; (option = hushbox_option_at(i)); i++) {
        if (!(option->flags & command->takes))
            continue;
        if (strcmp(title, option->section) != 0)
            section(title = option->section);
        flag(option->letter, option->name, option->argument, option->help);
    }
    for (size_t i = 0; i < OWN_FLAGS_MAX && command->flags[i].name; i++) {
        if (i == 0 && strcmp(title, "General") != 0)
            section(command->takes ? "General" : "Options");
        flag(command->flags[i].letter, command->flags[i].name, command->flags[i].argument, command->flags[i].help);
    }
}

static void print_section(const char *title)
{
    printf("\n%s:\n", title);
}

void help_print_command(const struct command *command)
{
    printf("Usage: hushbox %s %s\n\n%s.\n\nExample:\n  %s\n", command->name, command->usage, command->summary,
           command->example);
    help_each_flag(command, print_section, print_flag);
}
