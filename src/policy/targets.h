/*
 * How a secret's targets stand to the other rules. Rules add up, with one exception: a target that names no method is
 * narrowed by the allow rules that name methods or paths on its host. Whoever limits a host's requests means the limit
 * for the secret too.
 */
#pragma once

#include "policy/policy.h"

/* Once all the rules are added: marks the narrowed targets, and refuses a --passthrough that could not be honoured. */
int targets_settle(struct policy *policy, struct error *error);
/* Whether `rule` is one of those that narrow `target`. */
bool targets_narrows(const struct rule *rule, const struct rule *target);
/* rule_covers(), where either may be narrowed. */
bool targets_covers(const struct policy *granted, const struct rule *outer, const struct policy *asked,
                    const struct rule *inner);
/* One line about the narrowed targets, or nothing if there is none. */
void targets_describe_narrowing(const struct policy *policy, struct buf *out);
