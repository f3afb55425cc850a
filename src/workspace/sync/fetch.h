/* Brings the remote changes into a layer. What the guest was never given, it can neither replace nor delete. */
#pragma once

#include "workspace/sync/session.h"

/* Writes the layer as overlayfs would. Returns whether there were any changes, or a negative errno. */
int sync_fetch(struct sync *sync, int layer_fd, struct error *error);
