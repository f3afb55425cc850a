/* Takes the remote changes: into a :cow sandbox's layer, or through a scratch layer into the workspace, as `apply`
 * does. */
#pragma once

#include "workspace/sync/session.h"

int sync_pull(struct sync *sync, struct error *error);
