/*
 * A guest's changes to its image, as a proto/tree_stream.h in POD_ROOTFS_DELTA frames. A pod's root is lost with the
 * pod, and nothing in Kubernetes gives out its layer. Mounts are left out.
 */
#pragma once

#include "base/error.h"
#include "proto/frame.h"

/* `image_fd` is the root of another container of the same image. */
int rootfs_delta_save(struct frame_io *frame_io, int root_fd, int image_fd, struct error *error);
/* Reads up to POD_ROOTFS_DELTA_END, even after a failure. */
int rootfs_delta_restore(struct frame_io *frame_io, int root_fd, struct error *error);
