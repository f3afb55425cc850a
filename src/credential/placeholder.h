/* Placeholders: the random text that a guest holds in place of a secret's value. */
#pragma once

#include "base/secret.h"
#include "spec/spec.h"

/*
 * Makes a random placeholder, which the caller frees. It keeps a known public prefix of the value, and the value's
 * length if enough randomness fits; otherwise it is longer by a multiple of three, to line up in base64.
 */
int placeholder_make(const struct secret *secret, char **out);
int placeholder_make_like(struct span value, char **out);
/*
 * Adds the placeholder for a part of a secret. It keeps the value's public prefix, and otherwise follows from the
 * secret's own placeholder and the part's name, so it outlasts a rotation and a restart as that one does.
 */
void placeholder_add_for_part(struct buf *out, const struct spec_secret *secret, const char *name, struct span value);
bool placeholder_is_valid(struct span text);

/*
 * Gives a secret a placeholder, if its kind needs one and it has none yet. The value must be known. With --home, the
 * placeholder of earlier runs is reused, since the guest's tools may have saved it in the home folder.
 */
int placeholder_assign(const struct spec *spec, struct spec_secret *secret, struct error *error);
