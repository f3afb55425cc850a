/*
 * Binds `apply` to the last `diff`, so that a guest cannot slip in a change after the review. The diff leaves a record
 * of the mode and the digest of each due change, in the baseline's format. A complete apply uses it up.
 */
#pragma once

#include "workspace/review/review.h"

/* Gives each due change its digest, and records them. After a failure there is no record. */
int last_diff_save(struct review *review, struct error *error);
/* Refuses changes that differ from the record, if there is one. What has been written since may be missing. */
int last_diff_check(struct review *review, struct error *error);
void last_diff_forget(const struct review *review);
