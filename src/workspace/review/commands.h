/* What the commands do with a run's reviews: `diff`, `apply`, `discard`, and the question that `rm` asks first. */
#pragma once

#include "workspace/helper/requests.h"

int review_run_diff(struct tree_request *request, struct error *error);
int review_run_apply(struct tree_request *request, struct error *error);
int review_run_discard(struct tree_request *request, struct error *error);
/* Names the changes that are left to apply, and those that a plain apply leaves out. */
int review_run_find_work(struct tree_request *request, struct error *error);
