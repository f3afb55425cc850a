/* Brings a copy's changes back, and writes them as the view would have. */
#pragma once

#include "workspace/sync/session.h"

/* Call after both scans. The changes go to the workspace and the record, or to a :cow sandbox's layer. */
int sync_pull(struct sync *sync, struct error *error);
