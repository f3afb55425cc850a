/*
 * Other people's programs that hushbox runs on the host: a cmd: source's shell, ssh, kubectl, credential helpers, apt
 * and QEMU. None may come from, or be steered to, a place that a guest can write: see store/guest_writable.h.
 *
 * Each starts in the root folder, as all that base/process.h starts does. A program of the system that is started by
 * its full path with none of the caller's variables, such as newuidmap, needs no more than that.
 */
#pragma once

#include "store/guest_writable.h"

/*
 * Takes out of `environment` all that leads to a guest's files, and then finds the program: on the PATH that is left,
 * unless `name` is absolute. `out` holds PATH_MAX bytes. Gives -ENOENT and no message if it is not installed at all.
 */
int host_program_prepare(const struct spec *spec, const char *name, struct strv *environment, char *out,
                         struct error *error);

/* Whether a program, or the interpreter that its first line names, may be a guest's. `name` is looked for on `path`. */
bool host_program_is_guests(struct guest_writable *shares, const char *path, const char *name);
