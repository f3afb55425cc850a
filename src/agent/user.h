/* Becoming one of an image's users. The agent has the capabilities for it only in a guest that has such users. */
#pragma once

#include "base/strv.h"

/* For a command. Sets HOME unless it is set. -ENOENT for a name that the guest does not know. */
int user_become(const char *wanted, struct strv *environment);
/* For a builtin: it may go everywhere, and what it makes is the user's. */
int user_own_files(const char *wanted);
