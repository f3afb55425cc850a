/* A secret's value, from where it comes to where it is kept. */
#pragma once

#include "spec/spec.h"

#define SOURCE_PIPE_CURE "nothing writes to that pipe, so start what serves it"

/* Reads a file or a pipe to its end. Gives -ETIMEDOUT for a named pipe that no writer opens. */
int source_read_file(const char *path, struct buf *out, size_t max);

/* Room for the line end that is dropped. */
#define SOURCE_MAX_BYTES (SECRET_MAX_BYTES + 2)

/* Reads a file: or fd: source. store/host_command.h reads a cmd: source. */
int source_read(const struct spec_secret *secret, struct buf *out, struct error *error);
/* For what any of the three gave. */
void source_drop_line_end(const struct spec_secret *secret, struct buf *value);
/* Checks a value against what the secret is for, and makes it the secret's. */
int source_accept(struct spec_secret *secret, struct span value, struct error *error);
