/*
 * A running command, as its caller holds it: the public struct hushbox_process, and the agent's built-in commands. A
 * guest can interfere with the agent, so the output of a built-in command is never trusted.
 */
#pragma once

#include "lib/sandbox.h"

struct builtin {
    enum files_values values; /* for a stopped sandbox; may be set before builtin_start() */
    struct launch files_only;
    int lock_fd;
    struct hushbox_process *process;
    int in_fd, out_fd, error_fd;
};

#define BUILTIN_INIT \
    { \
        .files_only = LAUNCH_INIT(LAUNCH_FILES_ONLY), .lock_fd = -1, .in_fd = -1, .out_fd = -1, .error_fd = -1 \
    }
#define AUTO_BUILTIN AUTO(builtin_free)

/* `words` ends with NULL. If `may_start`, a stopped sandbox is started for its files meanwhile. */
int builtin_start(struct builtin *builtin, struct hushbox_sandbox *sandbox, const char *const *words, bool may_start,
                  struct error *error);
/* Waits for the command's end, unless `r` is the caller's own failure. The command's error replaces a broken pipe. */
int builtin_finish(struct builtin *builtin, int r, struct error *error);
void builtin_free(struct builtin *builtin);
