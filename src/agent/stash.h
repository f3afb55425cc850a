/*
 * A guest's changes to its image, as POD_STASH records (link/pod.h). A pod's root is lost with the pod, and nothing in
 * Kubernetes gives out its layer.
 *
 * Each record is a kind, a mode in 32 bits, a time in 64 of nanoseconds, and bytes. As in base/pack.h there are no
 * paths, and no link is followed. Files, folders and links are kept, with their modes and times. Mounts are left out.
 * This is a stored format: its kinds keep their numbers.
 */
#pragma once

#include "base/error.h"
#include "base/talk.h"

#define STASH_MAX_DEPTH 256

/* `image_fd` is the root of another container of the same image. */
int stash_save(struct talk *talk, int root_fd, int image_fd, struct error *error);
/* Reads up to POD_STASH_END, even after a failure. */
int stash_restore(struct talk *talk, int root_fd, struct error *error);
