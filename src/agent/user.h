/* Becoming one of an image's users. The agent has the capabilities for it only in a guest that has such users. */
#pragma once

#include "base/strv.h"

#include <sys/types.h>

/* Becomes the user, for a command. Sets HOME unless it is set. -ENOENT for a name that the guest does not know. */
int user_become(const char *wanted, struct strv *environment);
/* For a builtin: files that the process creates belong to the user, but the process can still reach every file. */
int user_own_files(const char *wanted);
/* For a VM's init: takes the ids that a jail's agent would have, and keeps its capabilities for itself. */
int user_stand_for_caller(uid_t uid, gid_t gid, bool has_users);
