/* What goes to a guest in the open, checked against the secrets that must not. */
#pragma once

#include "spec/spec.h"

/* The secret whose value is in `text`, or NULL. */
const struct spec_secret *variables_find_held(const struct spec *spec, struct span text, bool mounted_too);
/* The secret that a variable is, or is the source of. */
const struct spec_secret *variables_find_secret(const struct spec *spec, struct span name);
/* Sets it in `out`, with placeholders for {{NAME}}. Refuses a value that holds a brokered secret. */
int variables_give(const struct spec *spec, struct span name, struct span value, struct strv *out, struct error *error);
int variables_check_command(const struct spec *spec, const struct strv *command, struct error *error);
