/* Signed JSON Web Tokens, of which only the signature is secret: clients read the header and the claims. */
#pragma once

#include "base/buf.h"

/* The signature, which ends `value`; empty if that is no JWT, or its signature is too short to be a secret. */
struct span jwt_signature(struct span value);
/*
 * Adds the placeholder for a value that has a jwt_signature(): its header and claims, and a signature that starts with
 * `filler`, which is in base64's URL alphabet. The length stays the same unless `filler` is longer than the signature.
 */
void jwt_add_placeholder(struct buf *out, struct span jwt, struct span filler);
/* The claim "exp", in seconds since 1970. 0 if there is none, or `value` is no JWT. */
uint64_t jwt_expiry(struct span value);
