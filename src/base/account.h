/* Finds a user in the text of /etc/passwd and /etc/group. */
#pragma once

#include "base/macro.h"
#include "base/span.h"

#define ACCOUNT_FILE_MAX_BYTES (16 * MIB)
#define ACCOUNT_MAX_GROUPS 64

struct account {
    uint32_t uid, gid;
    uint32_t groups[ACCOUNT_MAX_GROUPS];
    size_t group_count;
    struct span name, home; /* these point into `passwd`; empty for a number that has no line */
};

/* `wanted` is USER[:GROUP], each a name or a number; empty is root. False if a name has no line. */
bool account_find(struct span wanted, struct span passwd, struct span groups, struct account *out);
