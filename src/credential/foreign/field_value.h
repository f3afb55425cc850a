/*
 * Whose credential a header's value is. Servers differ in which part of a value they read, so one that is ours does not
 * excuse another beside it: every part must be ours, or too plain to be a key.
 */
#pragma once

#include "credential/hook.h"

/* Without memory to tell, a value is foreign. */
bool foreign_is_in_value(const struct hook_call *call, struct span value);
/* For an Authorization that is computed from a secret and does not contain it: a name for its scheme. Else NULL. */
const char *foreign_derived_scheme(struct span value);
/* Whether an Authorization has one of AWS's signatures. */
bool foreign_is_aws_signature(struct span value);
