/*
 * The guest's plain variables. They come from the caller's terminal and locale, from env files and from -e, and each of
 * these three overrides the one before.
 */
#pragma once

#include "lib/handle.h"

/* For a handle whose secrets have been read. `masked_texts` gets each env file as the guest is to read it. */
int environment_give(struct hushbox_spec *handle, struct strv *masked_texts, struct error *error);
/* For an exec, which was resolved before its sandbox's secrets were known. `sandbox` is the stored spec, compiled. */
int environment_give_again(struct hushbox_spec *handle, const struct hushbox_spec *sandbox, struct error *error);
/* Whether every guest gets the caller's variable of that name. */
bool environment_is_inherited(struct span name);
