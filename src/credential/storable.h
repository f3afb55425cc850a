/* Keeps credentials out of a named sandbox's record, which has its options and its command as text. */
#pragma once

#include "spec/spec.h"

/* Refuses one item of an option if the item has the value of a secret of `spec`, or what is surely a credential. */
int storable_check_item(const struct spec *spec, enum option_id id, const char *item, struct error *error);
/* Runs storable_check_item() on each stored item of `options`, except items that `known`, if given, already has. */
int storable_check_options(const struct spec *spec, const struct spec *options, const struct spec *known,
                           struct error *error);
int storable_check_command(const struct strv *command, struct error *error);
