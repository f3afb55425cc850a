/* Writes a review's due changes to the workspace. */
#pragma once

#include "workspace/review/review.h"

/* Each change that this marks as done is on the disk. */
int review_write(struct review *review, struct error *error);
/* A guest's file that a power cut emptied after it was applied would count as a new change, and be applied too. */
int review_flush_layer(const struct review *review, struct error *error);
