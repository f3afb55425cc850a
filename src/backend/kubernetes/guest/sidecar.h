/* POD_ATTACH: the server in a pod. It joins the channel to the guest's init, and carries the guest's files. */
#pragma once

#include "base/error.h"

/* `copy_path` is the folder of the workspace's copy, or NULL. */
int sidecar_run(const char *copy_path, struct error *error);
