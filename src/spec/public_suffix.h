/*
 * The Public Suffix List: the names, such as co.uk and github.io, below which anyone can have a site. libpsl is loaded
 * on first use, since few runs need it and each library adds to every start.
 */
#pragma once

#include "policy/policy.h"

/* Refuses a secret's target that is a wildcard at or above a public suffix. */
int public_suffix_check_targets(const struct policy *policy, struct error *error);

/* Loads libpsl and its list now, for a process that will not be able to open files later. */
int public_suffix_load(struct error *error);
/* Whether the name lies below one of ICANN's suffixes, as all in the public DNS do. False unless the list is loaded. */
bool public_suffix_is_in_public_dns(const char *name);
