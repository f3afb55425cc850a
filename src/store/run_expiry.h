/*
 * Removes the records of runs (store/run_record.h) by their age, count and size, the oldest first. A record stays while
 * it runs or has unapplied work. While its sandbox exists, it loses only what `undo` needs.
 */
#pragma once

#include "store/run_record.h"

struct run_limits {
    uint64_t age_ms; /* from the run's end, or from its last `undo` */
    size_t count;
    uint64_t bytes; /* the latest record stays, whatever its size */
};

#define RUN_LIMITS ((struct run_limits){ 14ULL * 24 * 3600 * 1000, 1000, 5ULL * 1024 * MIB })

/* `user` is the caller's name throughout. */

/* Goes on after a failure. What is not removed within `max_ms`, unless that is 0, is left for the next sweep. */
int run_expiry_sweep(const char *records, const char *user, struct run_limits limits, uint64_t max_ms,
                     struct error *error);
/* For the end of a run, which `has_grown` the records or not. Mostly returns at once, and never takes long. */
void run_expiry_sweep_if_due(const char *records, const char *user, bool has_grown);
/* Removes a record, whatever is in it. */
int run_expiry_remove(const struct run_record *record, const char *user, struct error *error);
