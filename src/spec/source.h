/* A secret's value, from where it comes to where it is kept. */
#pragma once

#include "spec/spec.h"

#define SOURCE_PIPE_CURE "nothing writes to that pipe, so start what serves it"

/* Reads a file or a pipe to its end. Gives -ETIMEDOUT for a named pipe that no writer opens. */
int source_read_file(const char *path, struct buf *out, size_t max);

/*
 * Reads a file:, fd: or cmd: source. A command gets `environment`. Unless it `is_attended`, it runs in the root folder,
 * since a guest may have written to the current one, and does not read the terminal.
 */
int source_read(const struct spec_secret *secret, const struct strv *environment, bool is_attended, struct buf *out,
                struct error *error);
/* Checks a value against what the secret is for, and makes it the secret's. */
int source_accept(struct spec_secret *secret, struct span value, struct error *error);
