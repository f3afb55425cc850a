/*
 * What the user has handed the guest, as the keeper tells it to the gateway. The gateway has no use for these values,
 * so it gets keyed digests of them and of their words: enough to know one when the guest sends it.
 */
#pragma once

#include "base/siphash.h"
#include "spec/spec.h"

/* A message is the key and then digests, each number in 64 bits. These add to the digests. */
void given_add_variables(struct buf *out, const struct siphash_key *key, const struct strv *variables);
/* The variables, the mounted secrets, and the placeholders, which the guest keeps when their secrets are revoked. */
void given_add_spec(struct buf *out, const struct siphash_key *key, const struct spec *spec);
