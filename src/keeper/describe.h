/* --dry-run: what would be set up. The spec that gets here has no values. */
#pragma once

#include "spec/spec.h"

/* Answers on `control_fd`, unless it fails. */
int keeper_describe(int control_fd, struct spec *spec, struct error *error);
