#include "cli/review_commands.h"

#include "cli/print.h"

#include <unistd.h>

struct run_operands {
    const char *name; /* NULL for the latest run */
    const char *const *paths;
};

/* For a NAME that was not found, and is a file's. */
static int finish_run(struct invocation *invocation, const struct run_operands *run, int result)
{
    if (result == -ENOENT && run->name && strstr(invocation->error.message, "'hushbox ls'") &&
        access(run->name, F_OK) == 0)
        return refuse("there is no sandbox or run '%s'; paths go after --, as in 'hushbox %s -- %s'", run->name,
                      invocation->command->name, run->name);
    return finish(invocation, result);
}

/* Returns 0, or the exit status of a refusal. */
static int take_run_operands(const struct invocation *invocation, struct run_operands *out)
{
    *out = (struct run_operands){ invocation->before_dashes ? invocation->operands[0] : NULL,
                                  (const char *const *)invocation->operands + invocation->before_dashes };
    if (invocation->before_dashes > 1 || (out->name && (strchr(out->name, '/') || out->name[0] == '.')))
        return refuse("paths go after --, as in 'hushbox %s [NAME] -- PATH...'", invocation->command->name);
    return 0;
}

int command_diff(struct invocation *invocation)
{
    struct run_operands run;
    int status = take_run_operands(invocation, &run);

    return status ? status
                  : finish_run(invocation, &run,
                               hushbox_diff(invocation->spec, run.name, run.paths, invocation->flags, STDOUT_FILENO,
                                            &invocation->error));
}

int command_apply(struct invocation *invocation)
{
    struct run_operands run;
    int status = take_run_operands(invocation, &run);

    return status ? status
                  : finish_run(invocation, &run,
                               hushbox_apply(invocation->spec, run.name, run.paths, invocation->flags, STDOUT_FILENO,
                                             &invocation->error));
}

int command_discard(struct invocation *invocation)
{
    struct run_operands run;
    int status = take_run_operands(invocation, &run);

    return status ? status
                  : finish_run(invocation, &run,
                               hushbox_discard(invocation->spec, run.name, run.paths, &invocation->error));
}

int command_undo(struct invocation *invocation)
{
    struct run_operands run;
    int status = take_run_operands(invocation, &run);

    return status ? status
                  : finish_run(invocation, &run,
                               hushbox_undo(invocation->spec, run.name, run.paths, invocation->flags, STDOUT_FILENO,
                                            &invocation->error));
}
