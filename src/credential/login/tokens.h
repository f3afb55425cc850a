/*
 * A login's tokens as the parts of its secret, and their placeholders.
 *
 * A token's placeholder changes with the token's prefix and length, or a JWT's claims, but always has the same core. So
 * any placeholder that a guest has ever had for a token stands for the present one.
 */
#pragma once

#include "credential/login/file.h"
#include "spec/secret_value.h"

/* Gives the secret its parts and facts. `file` is its value. */
int login_split(const struct spec *spec, struct spec_secret *secret, const struct login_file *file,
                struct error *error);

/* The file as the guest has it. NULL for another kind of secret. */
const char *login_guest_text(const struct spec_secret *secret);
/* Whether `file` still has the login that the secret was made of, whatever its tokens are now. */
bool login_is_in(const struct spec_secret *secret, const struct login_file *file);

/* Below, `role` is a token's or HOLDS_CLIENT_SECRET. */

/* NULL if the file has none. Of a JWT, only the signature is the part. */
const struct secret_part *login_part(const struct spec_secret *secret, unsigned role);
/* Each adds the whole of it, or nothing if the file has none. */
void login_add_token(const struct spec_secret *secret, unsigned role, struct buf *out);
void login_add_placeholder(const struct spec_secret *secret, unsigned role, struct buf *out);

/* The first placeholder for that role in `text`, or the empty span. */
struct span login_find_placeholder(const struct spec_secret *secret, unsigned role, struct span text);
/* Whether `text` has a placeholder for any such role. False for another kind of secret. */
bool login_mentions(const struct spec_secret *secret, struct span text);
