/* What a spec's ports say about Postgres. */
#pragma once

#include "spec/spec.h"

/* Whether a rule is for one port, on which Postgres or a pooler usually listens. */
bool postgres_is_usual_target(const struct rule *rule);
/*
 * Whether the guest reaches Postgres, and only where the gateway logs in. Only then may libpq be given the sandbox's
 * CA for every connection: once it has roots it verifies in any sslmode, and would give up on a relayed server's TLS.
 */
bool postgres_is_all_brokered(const struct spec *spec);
