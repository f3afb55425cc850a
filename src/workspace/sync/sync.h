/*
 * Keeps a copy of a workspace, on another machine or in the store. This is the local end, which decides everything; the
 * remote end is workspace/sync/server.h.
 *
 * One sync loads the state (state.h), scans both sides (scan.h), then pushes local changes (push.h) or pulls remote
 * ones (pull.h), and saves the state. It asks the same judge as the view. All that the server says is hostile. It
 * chooses no path but by one name at a time, and its files reach the workspace only through a layer and
 * workspace/review/review.h, as those of `apply` do.
 */
#pragma once

#include "workspace/helper/requests.h"

int sync_run(struct tree_request *request, struct error *error);
/* Is the remote end for a copy on this machine, in which any of an image's users may own files. */
int sync_run_server(struct tree_request *request, struct error *error);
