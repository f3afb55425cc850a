/*
 * On cgroup v2, a group that holds processes cannot have limited children, so a sandbox's group is made beside its
 * caller's or further up. It then takes on the limits of each group that it leaves.
 */
#pragma once

#include "base/error.h"
#include "base/strv.h"

#define CGROUP_STAY_CURE "leave out --memory, --cpus and --pids, and it stays there"

/* Zeroed, it has none. */
struct inherited_limits {
    struct strv controllers; /* that they need */
    struct strv settings;    /* KNOB=LINE, the outermost group's first */
};

void inherited_limits_free(struct inherited_limits *limits);
/* Reads the limits of the group in the folder `left`, and of those above it, as far as they do not hold `parent`. */
int cgroup_inherit_read(const char *left, const char *parent, struct inherited_limits *out, struct error *error);
/* Lowers the limits of a new group, which has its own by now, to the `settings`. */
int cgroup_inherit_apply(const struct inherited_limits *limits, const char *folder, struct error *error);
