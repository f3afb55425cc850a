/* --disk for a named sandbox of root's: a sparse ext4 image in its folder. */
#pragma once

#include "base/error.h"

#include <stdint.h>

int disk_make(int folder_fd, uint64_t bytes, struct error *error);
/* Mounts the disk in no tree, so the mount ends with its last user. A descriptor, or -ENOENT if there is no disk. */
int disk_mount(int folder_fd, struct error *error);
