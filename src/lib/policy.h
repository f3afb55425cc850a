/* Checks of the rules that are not part of compiling them: a stored sandbox that fails them must still open. */
#pragma once

#include "lib/handle.h"

/* Refuses a target that strangers share, and tells `told`, which may be NULL, of targets that other rules narrow. */
int lib_review_targets(const struct hushbox_spec *told, const struct policy *policy, struct error *error);
