/*
 * A guest's changes to its image, as POD_ROOTFS_DELTA records (backend/kubernetes/protocol.h). A pod's root is lost with the pod, and nothing in
 * Kubernetes gives out its layer.
 *
 * Each record is a kind, a mode in 32 bits, a time in 64 of nanoseconds, and bytes. As in proto/tree_stream.h there are no
 * paths, and no link is followed. Files, folders and links are kept, with their modes and times. Mounts are left out.
 * This is a stored format: its kinds keep their numbers.
 */
#pragma once

#include "base/error.h"
#include "proto/frame_io.h"

#define ROOTFS_DELTA_MAX_DEPTH 256

/* `image_fd` is the root of another container of the same image. */
int rootfs_delta_save(struct frame_io *frame_io, int root_fd, int image_fd, struct error *error);
/* Reads up to POD_ROOTFS_DELTA_END, even after a failure. */
int rootfs_delta_restore(struct frame_io *frame_io, int root_fd, struct error *error);
