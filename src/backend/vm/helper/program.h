/* Runs a program of the system's, which ends if hushbox-vm does. */
#pragma once

#include "backend/vm/helper/maker.h"

/* `folder` is where the program runs: a folder of hushbox's, or NULL. `out` gets what the program prints. */
int program_run(const struct maker *maker, const char *const *argv, const struct strv *variables, const char *folder,
                struct buf *out, struct error *error);
