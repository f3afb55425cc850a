/*
 * Finds the changes that git ignores, which `diff` folds into one line. Only the host's own patterns count, so that a
 * guest cannot hide its work from a review by adding one.
 */
#pragma once

#include "workspace/review/review.h"

/* Sets each change's `ignored_len`. It stays 0 for a file that git tracks. */
int ignored_mark(struct review *review);
