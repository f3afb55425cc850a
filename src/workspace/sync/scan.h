/* Fills in what both sides have now, what the judge says of it, and what git ignores. Only the local patterns and
 * indexes count. */
#pragma once

#include "workspace/sync/session.h"

int sync_scan_local(struct sync *sync, struct error *error);
/* Call after sync_scan_local(). */
int sync_scan_remote(struct sync *sync, struct error *error);
