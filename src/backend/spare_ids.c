#include "backend/spare_ids.h"

#include "base/secret.h"
#include "store/owners.h"

#include <unistd.h>

/* Above what systemd hands to users and containers, and below where ids turn negative in signed code. */
#define SPARE_ID_FIRST 0x70000000U
#define SPARE_ID_COUNT (OWNERS_FIRST_FOR_ROOT - SPARE_ID_FIRST)

struct spare_ids spare_ids_get(void)
{
    static struct spare_ids ids;
    uint32_t chance = (uint32_t)getpid();

    if (ids.guest || geteuid() != 0)
        return ids;

    uid_t highest = owners_highest_id();
    random_fill(&chance, sizeof(chance));
    ids.guest = highest >= SPARE_ID_FIRST + SPARE_ID_COUNT ? SPARE_ID_FIRST + chance % SPARE_ID_COUNT : highest;
    /* In a container, the id just below the highest is "nobody". */
    ids.gateway = ids.guest > 2 ? ids.guest - 2 : ids.guest;
    return ids;
}
