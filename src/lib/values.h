/*
 * Reads a compiled spec's secrets, variables and proxy from the caller, and keeps the values from the guest and from
 * the programs that run on the host. A dry run checks what it can without side effects, and keeps no value.
 */
#pragma once

#include "lib/values_sources.h"
#include "lib/values_variables.h"

/* Flags that go beside HUSHBOX_WIPE_ENVIRONMENT. */
enum {
    VALUES_FOR_PULL = 1 << 16,
    VALUES_NONE = 1 << 17, /* reads nothing, but still hides the files that have values */
};

/* `only`, unless NULL, names the secrets that an update reads; nothing else is then read. */
int values_resolve(struct hushbox_spec *handle, unsigned flags, const struct strv *only, struct error *error);
