/* Changes to a running sandbox's rules and secrets. */
#pragma once

#include "keeper/sandbox.h"

int update_take(struct sandbox *sandbox, struct reader *body, struct error *error);
/* Puts in force what a secret's source gives now. If the kind refuses that, the secret keeps its value. */
int update_rotate(struct sandbox *sandbox, struct spec_secret *secret, struct span value, struct error *error);
