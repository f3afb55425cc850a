/* Changes to a running sandbox's rules and secrets. */
#pragma once

#include "keeper/sandbox.h"

int update_take(struct sandbox *sandbox, struct reader *body, struct error *error);
/* Puts a secret's new value in force. Takes over `before`, the value that the secret had until now. */
int update_note_rotation(struct sandbox *sandbox, const struct spec_secret *secret, struct secret *before,
                         struct error *error);
