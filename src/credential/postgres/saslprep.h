/* Postgres puts a password in Unicode's form NFKC before SCRAM uses it. hushbox has no tables for that. */
#pragma once

#include "base/span.h"

/* Whether Postgres is sure to use the password's bytes as they are. */
bool saslprep_leaves_alone(struct span password);
