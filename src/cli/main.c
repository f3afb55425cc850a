/* Finds the command, and runs it. */
#include "cli/arguments.h"
#include "cli/help.h"
#include "cli/print.h"
#include "cli/services.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

/* Translates the words that people type from other tools' habit. */
static const char *canonical(const char *word, bool is_first)
{
    if (strcmp(word, "list") == 0 || (is_first && strcmp(word, "ps") == 0))
        return "ls";
    return strcmp(word, "remove") == 0 ? "rm" : word;
}

/* How many words of `argv` name the command: 0 if they name another, -1 if only its group's word is there. */
static int match(const struct cli_command *command, char **argv)
{
    const char *first = canonical(argv[0], true);
    size_t len = strcspn(command->name, " ");

    if (strlen(first) != len || strncmp(first, command->name, len) != 0)
        return 0;
    if (!command->name[len])
        return 1;
    return argv[1] && strcmp(canonical(argv[1], false), command->name + len + 1) == 0 ? 2 : -1;
}

static bool is_help(const char *word)
{
    return word && (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0);
}

static int dispatch(const struct cli_command *command, char **argv, bool wants_help)
{
    struct invocation invocation = { .command = command };
    int status;

    if (hushbox_spec_new(&invocation.spec, &invocation.error) < 0)
        return finish(&invocation, -ENOMEM);
    hushbox_spec_set_listener(invocation.spec, print_event, &invocation);

    int r = wants_help ? 1 : arguments_parse(argv, &invocation);
    if (r > 0)
        help_print_command(command);
    else if (r < 0 || (r = arguments_read_values(&invocation)) < 0)
        hushbox_spec_report_refusal(invocation.spec);
    status = r == 0 ? command->run(&invocation) : finish(&invocation, r);
    hushbox_spec_free(invocation.spec);
    return status;
}

int main(int argc, char **argv)
{
    static struct invocation none;
    const struct cli_command *command;
    const char *group = NULL;

    /* If stdin, stdout or stderr were closed, the first file that is opened would be taken for that stream. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return HUSHBOX_EXIT_REFUSED;
    /* Values pass through this process, so no core dump and no debugger of the same user may read it. */
    prctl(PR_SET_DUMPABLE, 0);

    if (argc < 2)
        return refuse("name a command, as in 'hushbox run -- echo hello'; 'hushbox --help' lists them");
    if (strcmp(argv[1], "--version") == 0 || strcmp(argv[1], "version") == 0) {
        printf("hushbox %s\n", hushbox_version());
        return finish(&none, 0);
    }
    if (strcmp(argv[1], "--complete") == 0) {
        completion_offer(argv + 2, argc - 2);
        return finish(&none, 0);
    }
    bool wants_help = is_help(argv[1]);
    char **words = argv + 1 + wants_help;
    for (size_t i = 0; *words && (command = command_at(i)); i++) {
        int len = match(command, words);

        if (len > 0 && command->is_service && !wants_help && service_enter(argv) != 0)
            return HUSHBOX_EXIT_REFUSED;
        if (len > 0)
            return dispatch(command, words + len, wants_help);
        group = len < 0 ? *words : group;
    }
    if (!wants_help && !is_help(argv[2]) && group)
        return refuse("'hushbox %s' needs one of its commands; 'hushbox %s --help' lists them", group, group);
    if (!wants_help && !is_help(argv[2]))
        return refuse("unknown command; to run a program, write 'hushbox run -- PROGRAM', or see 'hushbox --help'");
    help_print_commands(group);
    return finish(&none, 0);
}
