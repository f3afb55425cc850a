/* `apply`, and the question that `rm` asks first: whether there is anything left to apply. */
#pragma once

#include "workspace/helper/requests.h"

int apply_run(struct tree_request *request, struct error *error);
int apply_find_work(struct tree_request *request, struct error *error);
