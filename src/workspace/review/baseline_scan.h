/* Takes the first baseline of a workspace, in one walk that reads no file but git's indexes. */
#pragma once

#include "workspace/helper/requests.h"

int baseline_scan_run(struct tree_request *request, struct error *error);
