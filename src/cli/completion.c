#include "cli/completion.h"

#include "cli/help.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

/* The flags come through callbacks that have no context. */
static const char *typed, *previous;
static bool previous_takes_argument;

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
    char *names = NULL;

    if (hushbox_list(kind, NULL, HUSHBOX_BRIEF, &names, NULL) < 0)
        return;
    for (const char *name = names; *name; name += strcspn(name, "\n") + 1)
        offer("", name, strcspn(name, "\n"));
    free(names);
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
    help_each_flag(command, NULL, consider_flag);
    if (typed[0] == '-')
        return;
    if (strcmp(previous, "--image") == 0 || strcmp(previous, "--from") == 0 || strcmp(previous, "--home") == 0)
        offer_names(previous[2] == 'i' ? HUSHBOX_IMAGE : previous[2] == 'f' ? HUSHBOX_SNAPSHOT : HUSHBOX_VOLUME);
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
