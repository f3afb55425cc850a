/* Sends the workspace's changes to its copy, each file as workspace/sync/served_file.h has it. */
#pragma once

#include "workspace/sync/session.h"

/* Call after both scans. Unless the copy is to be reset, a path that has changed remotely is left alone. */
int sync_push(struct sync *sync, struct error *error);
