/* `diff`: the changes as a patch, a list or JSON. In a patch, what git cannot express is a line that starts "#". */
#pragma once

#include "workspace/review/review.h"

int report_run_diff(struct tree_request *request, struct error *error);
/* `flags` chooses the form. */
int review_report(const struct review *review, uint32_t flags, struct error *error);
