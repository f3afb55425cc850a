/*
 * Binds `apply` to the last `diff`, so that a guest cannot slip in a change after the review. A diff leaves a record
 * of the mode and the digest of each change that it showed. A complete apply uses the record up, but for the changes
 * that wait to be named.
 */
#pragma once

#include "workspace/review/review_set.h"

bool last_diff_exists(const struct review_set *set);
/* A diff of some paths replaces only what is recorded for those. After a failure, no record is left. */
int last_diff_save(struct review_set *set, struct error *error);
/* Refuses due changes that differ from the last diff, if there was one. Changes applied since may be missing. */
int last_diff_check(struct review_set *set, struct error *error);
/* After an apply that did not fail. */
void last_diff_use_up(struct review_set *set);
/* After `discard`, forgets the paths that it names. */
void last_diff_forget(struct review_set *set);
