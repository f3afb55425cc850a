/* Changes to a running sandbox's rules and secrets. */
#pragma once

#include "keeper/sandbox.h"

int update_take(struct sandbox *sandbox, struct reader *body, struct error *error);
/* For a secret that has just been given a new value. Takes over the value that it had `before`. */
int update_note_rotation(struct sandbox *sandbox, const struct spec_secret *secret, struct secret *before,
                         struct error *error);
