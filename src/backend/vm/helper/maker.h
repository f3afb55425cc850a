/* The state of hushbox-vm while it makes one template. */
#pragma once

#include "backend/vm/template.h"

struct maker {
    const struct spec *spec;
    struct vm vm;
    const struct strv *apt_variables;
    bool is_asked_for;     /* by 'vm setup', so nothing is taken from earlier attempts */
    char folder[PATH_MAX]; /* of all templates */
    int folder_fd;         /* the same folder, locked */
    struct template template;
};

/* Runs a system program in `folder`, which may be NULL. Its output goes to `out`, and it dies with this process. */
int maker_run_program(const struct maker *maker, const char *const *argv, const struct strv *variables,
                      const char *folder, struct buf *out, struct error *error);
