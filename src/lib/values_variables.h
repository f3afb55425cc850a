/* The guest's variables: the caller's terminal and locale, env files and -e, with no brokered value in any. */
#pragma once

#include "lib/handle.h"

/* Whether every guest gets the caller's variable of that name. */
bool values_is_inherited(struct span name);
/* Needs the secrets' values. The caller's terminal and locale come first, then env files, then -e; the last wins. */
int values_give_environment(struct hushbox_spec *handle, struct strv *masked_texts, struct error *error);
/* Masks an exec's env files again, once the sandbox's secrets are known. `sandbox` is the stored spec, compiled. */
int values_mask_again(struct hushbox_spec *handle, const struct hushbox_spec *sandbox, struct error *error);
