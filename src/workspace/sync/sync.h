/*
 * Keeps a copy of a workspace on another machine. This is the local end, which decides everything; the remote end is
 * workspace/sync/server.h.
 *
 * One sync loads the state (state.h), scans both sides (scan.h), then pushes local changes or pulls remote ones, and
 * saves the state. All that the server says is hostile. It chooses no path but by one name at a time, and its files
 * reach the workspace only through a layer and workspace/review/review.h, as those of `apply` do.
 */
#pragma once

#include "workspace/helper/requests.h"

int sync_run(struct tree_request *request, struct error *error);
