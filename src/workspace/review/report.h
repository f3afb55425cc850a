/* A review's changes as a patch, a list or JSON. In a patch, what git cannot express is a line that starts "#". */
#pragma once

#include "workspace/review/review.h"

/* HUSHBOX_JSON or HUSHBOX_BRIEF in `flags` chooses the form. */
int review_report(const struct review *reviews, size_t count, int output_fd, uint32_t flags, struct error *error);
