/* --secret-refresh: reads the sources again, one at a time. Each reading is a job, since a source may take long. */
#pragma once

#include "keeper/loop.h"
#include "proto/job.h"

struct refresh {
    struct job reader;
    uint64_t deadline_ms;
};

extern const struct loop_part refresh_part;

/* Gives up the reading that is under way. */
void refresh_cancel(struct sandbox *sandbox);
