/* Placeholders: the random text that a guest holds in place of a secret's value. */
#pragma once

#include "base/secret.h"
#include "spec/spec.h"

/*
 * A random stand-in. It keeps the value's prefix if that is a known public one, and its length if enough randomness
 * fits; otherwise it is longer by a multiple of three, so that the two line up in base64. Give `*out` to free().
 */
int placeholder_make(const struct secret *secret, char **out);
int placeholder_make_like(struct span value, char **out);
bool placeholder_is_valid(struct span text);

/*
 * Gives a secret whose value is known a placeholder, if its kind needs one and it has none. With --home the placeholder
 * is that of earlier runs, since the guest's tools may have saved it there.
 */
int placeholder_assign(const struct spec *spec, struct spec_secret *secret, struct error *error);
