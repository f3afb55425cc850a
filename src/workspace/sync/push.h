/* Sends the local changes. Unless the copy is to be reset, a path that has changed remotely is left alone. */
#pragma once

#include "workspace/sync/session.h"

int sync_push(struct sync *sync, struct error *error);
