#include "cli/review_commands.h"

#include "cli/print.h"

#include <unistd.h>

/* `name` is NULL for the latest run. */
typedef int run_action(const struct hushbox_spec *spec, const char *name, const char *const *paths, unsigned flags,
                       int fd, struct hushbox_error *error);

static int act_on_run(struct invocation *invocation, run_action *act)
{
    const char *name = invocation->before_dashes ? invocation->operands[0] : NULL;
    const char *const *paths = (const char *const *)invocation->operands + invocation->before_dashes;

    if (invocation->before_dashes > 1 || (name && (strchr(name, '/') || name[0] == '.')))
        return refuse("paths go after --, as in 'hushbox %s [NAME] -- PATH...'", invocation->command->name);

    int r = act(invocation->spec, name, paths, invocation->flags, STDOUT_FILENO, &invocation->error);
    /* A NAME that was not found, and is a file's. */
    if (r == -ENOENT && name && strstr(invocation->error.message, "'hushbox ls'") && access(name, F_OK) == 0)
        return refuse("there is no sandbox or run '%s'; paths go after --, as in 'hushbox %s -- %s'", name,
                      invocation->command->name, name);
    return finish(invocation, r);
}

static int discard(const struct hushbox_spec *spec, const char *name, const char *const *paths, unsigned flags, int fd,
                   struct hushbox_error *error)
{
    (void)flags, (void)fd;
    return hushbox_discard(spec, name, paths, error);
}

int command_diff(struct invocation *invocation)
{
    return act_on_run(invocation, hushbox_diff);
}

int command_apply(struct invocation *invocation)
{
    return act_on_run(invocation, hushbox_apply);
}

int command_discard(struct invocation *invocation)
{
    return act_on_run(invocation, discard);
}

int command_undo(struct invocation *invocation)
{
    return act_on_run(invocation, hushbox_undo);
}
