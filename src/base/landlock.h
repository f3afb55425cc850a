/* Landlock, for a process that gives up access to files. The kernel's headers may be older than the kernel. */
#pragma once

#include <linux/landlock.h>
#include <stdint.h>

#define LANDLOCK_RIGHT_RESOLVE_UNIX (1ULL << 16)

/* Every right over files that this kernel can withhold; 0 without Landlock. */
uint64_t landlock_known_rights(void);
/* A rule set that withholds `rights`: a descriptor, or a negative errno. */
int landlock_begin(uint64_t rights);
int landlock_allow(int ruleset_fd, const char *path, uint64_t rights);
/* Needs no_new_privs. */
int landlock_enforce(int ruleset_fd);
