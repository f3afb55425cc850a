/* SipHash-2-4: a keyed hash of short texts, for which nobody without the key can find a collision. */
#pragma once

#include "base/span.h"

struct siphash_key {
    uint64_t low, high;
};

uint64_t siphash(const struct siphash_key *key, struct span text);
