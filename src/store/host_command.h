/*
 * A line of sh that the user wrote and that runs on the host: a cmd: source, or ssh's ProxyCommand.
 *
 * Whether a file is a program depends on who reads it. So the line may name a guest's file only if each of its
 * programs is known to treat files as data, as cat and sops do. Errors never show the line, which may hold a value.
 */
#pragma once

#include "spec/spec.h"

/* Refuses a line that could run a guest's file. `environment` is what it will get, and `what` names it in the error. */
int host_command_check(const struct spec *spec, const char *what, struct span text, const struct strv *environment,
                       struct error *error);

/* A line that prints a value. */
struct host_command {
    const char *value_name; /* for messages */
    const char *text;
    const struct strv *environment; /* the caller's, of which the line gets what is safe */
    size_t max_bytes;               /* of its output */
};

/* Checks and runs the line. `warnings` is NULL if nobody attends, and the line then does not read the terminal. */
int host_command_read(const struct spec *spec, const struct host_command *command, struct strv *warnings,
                      struct buf *out, struct error *error);
