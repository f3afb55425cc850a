/* Which of the agent's keys signs commits: the one that the caller's git would use, or else the first. */
#pragma once

#include "spec/spec.h"

/* Adds SSH_FACT_SIGNING_KEY to SIGN_COMMITS. Refuses a key that the agent lacks, and a caller who signs with GPG. */
int signing_key_choose(const struct spec *spec, struct spec_secret *secret, struct error *error);
