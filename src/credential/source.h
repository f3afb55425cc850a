/* Reads a secret's value from its file, descriptor or command, checks it, and locks it in memory. */
#pragma once

#include "spec/spec.h"

#define SOURCE_PIPE_CURE "nothing writes to that pipe, so start what serves it"

/* Reads a file or a pipe to its end. Gives -ETIMEDOUT for a named pipe that no writer opens. */
int source_read_file(const char *path, struct buf *out, size_t max);

/*
 * Refuses a path that leads through a link which a guest may have made. A guest could otherwise choose which of the
 * caller's files the next guest gets, a hidden one in the workspace too. `flag` names the option in the error.
 */
int source_check_path(const struct spec *spec, const char *flag, const char *path, struct error *error);

/* Reads a file:, fd: or cmd: source. `environment` and `warnings` are for a command, as in store/host_program.h. */
int source_read(const struct spec *spec, const struct spec_secret *secret, const struct strv *environment,
                struct strv *warnings, struct buf *out, struct error *error);
/* Reads a file: or cmd: source again while the guest runs, when no user is there to answer a prompt. */
int source_read_again(const struct spec *spec, const struct spec_secret *secret, struct buf *out, struct error *error);
/*
 * Settles the kind of a secret that has no value, checks that it can use `value`, and gives the secret that value in
 * locked memory, a placeholder and its parts. After a failure the secret still has no value.
 */
int source_accept(const struct spec *spec, struct spec_secret *secret, struct span value, struct error *error);
