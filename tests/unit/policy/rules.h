/* Policies from text, for the tests that decide on them. */
#pragma once

#include "policy/policy.h"
#include "unit.h"

/* Rules are separated by "|". One that starts with "!" denies, "~" allows private addresses and "$" binds a secret. */
static inline int add_rules(struct policy *policy, const char *rules, struct error *error)
{
    int r = ranges_init(&policy->ranges, true);

    for (struct span rest = span_of(rules); rest.len && r == 0;) {
        struct span text = span_next(&rest, '|');
        enum rule_role role = span_eat(&text, "!")   ? ROLE_DENY
                              : span_eat(&text, "~") ? ROLE_ALLOW_PRIVATE
                              : span_eat(&text, "$") ? ROLE_SECRET
                                                     : ROLE_ALLOW;

        r = policy_add(policy, text, role, error);
    }
    return r;
}

static inline struct address address_of(struct span text)
{
    struct address address;

    check(address_parse(text, &address), "%.*s", SPAN_ARG(text));
    return address;
}
