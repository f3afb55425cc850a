/* --dry-run: describes what would be set up. The spec that the keeper gets for this has no secret values. */
#pragma once

#include "spec/spec.h"

/* Sends the description on `control_fd`. On failure nothing is sent. */
int keeper_describe(int control_fd, struct spec *spec, struct error *error);
