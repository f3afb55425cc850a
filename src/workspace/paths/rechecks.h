/* The files and folders that the judge has relied on, and of whose changes nobody tells it. */
#pragma once

#include "base/stamp.h"

#define RECHECKS_MAX_COUNT 100000

struct recheck;

/* Zeroed, there are none. */
struct rechecks {
    struct recheck **items;
    size_t count;
    void *index; /* a tsearch() tree of the same */
    uint64_t due_ms;
};

void rechecks_free(struct rechecks *rechecks);
/* Call before reading `path` for the sake of the folder `owner`. Returns 0, -E2BIG or -ENOMEM. */
int rechecks_add(struct rechecks *rechecks, const char *path, const char *owner);
/* Makes the next call of rechecks_run() look. */
void rechecks_hasten(struct rechecks *rechecks);
/* Adds the owner of each path that has changed, or of `all`, and drops those paths. Looks ten times a second at most.
 */
int rechecks_run(struct rechecks *rechecks, bool all, struct strv *owners);
