/* Checks that variables, options and commands, which a guest sees, have no secret that must stay outside. */
#pragma once

#include "spec/spec.h"

/* The secret whose value, less its blanks and its scheme, appears unencoded in `text`; or NULL. */
const struct spec_secret *variables_find_plain(const struct spec *spec, struct span text, bool guest_held_too);
/* As variables_find_plain(), but also finds the encodings of credential/encoded_search.h. */
const struct spec_secret *variables_find_held(const struct spec *spec, struct span text, bool guest_held_too);
/* The secret that has this variable as its name or as its kind's alias; or NULL. */
const struct spec_secret *variables_find_named(const struct spec *spec, struct span name);
/* The same, or the secret that has it as its source. */
const struct spec_secret *variables_find_secret(const struct spec *spec, struct span name);
/* Refuses a variable that holds a brokered secret. */
int variables_check(const struct spec *spec, struct span name, struct span value, struct error *error);
/* Does variables_check(), and sets the variable in `out` with placeholders for {{NAME}}. */
int variables_give(const struct spec *spec, struct span name, struct span value, struct strv *out, struct error *error);
/* Refuses a mounted secret of `holder` that holds a brokered one of `brokered`. */
int variables_check_mounted(const struct spec *holder, const struct spec *brokered, struct error *error);
/* Refuses a brokered secret in any of the `options` that a guest learns, such as its folder. */
int variables_check_options(const struct spec *spec, const struct spec *options, struct error *error);
int variables_check_command(const struct spec *spec, const struct strv *command, struct error *error);
