/*
 * Other people's programs that hushbox runs on the host: a cmd: source's shell, ssh, kubectl, credential helpers, apt
 * and QEMU. None may come from, or be steered to, a place that a guest can write: see store/guest_writable.h.
 *
 * Each starts in the root folder, as all that base/process.h starts does. A program of the system that is started by
 * its full path with none of the caller's variables, such as newuidmap, needs no more than that.
 *
 * A host command is a line of sh that the user wrote: a cmd: source, or ssh's ProxyCommand. Whether a file is a program
 * depends on who reads it, so the line may name a guest's file only if each of its programs is known to treat files as
 * data, as cat and sops do. Errors never show the line, which may hold a value.
 */
#pragma once

#include "store/guest_writable.h"

/* Takes out of `environment` all that leads to a guest's files, and then finds the program: on the PATH that is left,
 * unless `name` is absolute. `out` holds PATH_MAX bytes. Gives -ENOENT and no message if the program is not
 * installed. */
int host_program_prepare(const struct spec *spec, const char *name, struct strv *environment, char *out,
                         struct error *error);

/* Whether a program, or the interpreter that its first line names, may be a guest's. `name` is looked for on `path`. */
bool host_program_is_guests(struct guest_writable *shares, const char *path, const char *name);

/* Refuses a line of sh that could run a guest's file, given `environment`. `what` names the line in the error. */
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
