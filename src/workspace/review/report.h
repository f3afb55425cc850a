/* A review's changes as a patch, a list or JSON. In a patch, what git cannot express is a line that starts "#". */
#pragma once

#include "workspace/review/review.h"

/* Beside the flags of proto/tree_messages.h: the text forms pass over what is left out, as warnings name that. */
#define REPORT_ONLY_DUE (1U << 24)

/* HUSHBOX_JSON or HUSHBOX_BRIEF in `flags` chooses the form. */
int review_report(const struct review *reviews, size_t count, int output_fd, uint32_t flags, struct error *error);
