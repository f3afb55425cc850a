/*
 * The file of --learn. Rules are added to what it holds, and the result takes its place in one step, so that a failure
 * or a kill leaves the old file whole. It stays trusted only if it was trusted just before.
 */
#pragma once

#include "spec/spec.h"

/* Opens the file before the run, and refuses one that could not be added to. A newly made file is trusted. */
int learn_file_open(const struct spec *spec, int *fd, struct error *error);
/* Adds `learned` and the spec's own rules. `fd` is from learn_file_open(). `heading` starts a file that was empty. */
int learn_file_write(const struct spec *spec, int fd, const struct strv *learned, struct span heading,
                     struct error *error);
