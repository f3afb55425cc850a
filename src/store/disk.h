/* --disk for a named sandbox of root's: a sparse ext4 image in its folder. */
#pragma once

#include "base/error.h"

#include <stdint.h>

int disk_make(int folder_fd, uint64_t bytes, struct error *error);
/* A mount that is in no tree, and goes with its last user: a descriptor, or -ENOENT if the sandbox has no disk. */
int disk_mount(int folder_fd, struct error *error);
