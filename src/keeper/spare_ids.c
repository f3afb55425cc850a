#include "keeper/spare_ids.h"

#include "base/fd.h"
#include "base/secret.h"

/* Above what systemd hands to users and containers, and below where ids turn negative in signed code. */
#define SPARE_ID_FIRST 0x70000000U
#define SPARE_ID_COUNT 0x0f000000U

/* The highest id that this process's user namespace has. */
static uint64_t highest_id(const char *map_path)
{
    AUTO_BUF struct buf map = { 0 };
    uint64_t highest = 0;

    if (file_read(AT_FDCWD, map_path, &map, 64 * KIB) < 0)
        return UINT32_MAX - 1;
    for (struct span lines = buf_span(&map); lines.len;) {
        struct span line = span_next(&lines, '\n');
        uint64_t fields[3] = { 0 };

        for (size_t i = 0; i < COUNT(fields); i++) {
            line = span_trim(line);
            span_to_number(span_next(&line, ' '), UINT32_MAX, &fields[i]);
        }
        if (fields[2])
            highest = MAX(highest, fields[0] + fields[2] - 1);
    }
    return highest;
}

struct spare_ids spare_ids_get(void)
{
    static struct spare_ids ids;
    uint32_t chance = (uint32_t)getpid();

    if (ids.guest || geteuid() != 0)
        return ids;

    uint64_t highest = MIN(highest_id("/proc/self/uid_map"), highest_id("/proc/self/gid_map"));
    random_fill(&chance, sizeof(chance));
    ids.guest = highest >= SPARE_ID_FIRST + SPARE_ID_COUNT ? SPARE_ID_FIRST + chance % SPARE_ID_COUNT : (uid_t)highest;
    /* In a container, the one just below the highest is "nobody". */
    ids.gateway = ids.guest > 2 ? ids.guest - 2 : ids.guest;
    return ids;
}
