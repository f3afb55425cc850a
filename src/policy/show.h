/* Shows a policy, as text for people and as JSON for programs. */
#pragma once

#include "policy/policy.h"

/* One line for each rule, after `indent`. */
void policy_show_rules(const struct policy *policy, const char *indent, struct buf *out);
/* The rules, and then the protected ranges. */
void policy_show_text(const struct policy *policy, struct buf *out);
void policy_show_json(const struct policy *policy, struct buf *out);
