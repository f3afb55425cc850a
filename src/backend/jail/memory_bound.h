/*
 * What a guest may keep in memory-backed folders. Their pages belong to no process, so killing one frees none of them,
 * and all of a guest's folders have to share one bound: half of the host's memory, and an inode for each 8 KiB of it.
 * An inode takes about 1 KiB.
 */
#pragma once

#include <stdint.h>

struct memory_bound {
    uint64_t bytes, inodes;
};

/* The part for a --disk of that size, where it is in memory. It leaves room for /dev/shm. */
struct memory_bound memory_bound_of_disk(uint64_t disk_bytes);
/* The rest. `disk_bytes` is 0 unless the disk is in memory. */
struct memory_bound memory_bound_of_scratch(uint64_t disk_bytes);
