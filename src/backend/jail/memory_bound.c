#include "backend/jail/memory_bound.h"

#include "base/macro.h"

#include <unistd.h>

static struct memory_bound whole_bound(void)
{
    uint64_t host_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);

    return (struct memory_bound){ host_bytes / 2, host_bytes / (8 * KIB) };
}

struct memory_bound memory_bound_of_disk(uint64_t disk_bytes)
{
    struct memory_bound whole = whole_bound();

    return (struct memory_bound){ MIN(disk_bytes, whole.bytes / 8 * 7), disk_bytes ? whole.inodes / 8 * 7 : 0 };
}

struct memory_bound memory_bound_of_scratch(uint64_t disk_bytes)
{
    struct memory_bound whole = whole_bound(), disk = memory_bound_of_disk(disk_bytes);

    return (struct memory_bound){ whole.bytes - disk.bytes, whole.inodes - disk.inodes };
}
