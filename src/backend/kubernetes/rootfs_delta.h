/*
 * What a pod's guest has changed of its image, kept in the store between starts and in snapshots. It is one file,
 * ROOTFS_DELTA_FILE: a series of records, first the image's name and digest, and then the agent's
 * (backend/kubernetes/guest/rootfs_delta.h), which only an agent ever reads. Each such file has all the changes, so
 * only the newest counts.
 */
#pragma once

#include "backend/guest.h"
#include "backend/kubernetes/protocol.h"
#include "backend/remote/remote.h"
#include "spec/reference.h"

/* The only file in the FOLDER_FILES of a pod's sandbox or snapshot. */
#define ROOTFS_DELTA_FILE "stash"

struct rootfs_delta {
    char image[REFERENCE_MAX_BYTES + 1];
    char digest[DIGEST_BYTES + 1];
    int fd;            /* the open file, or -1 if nothing was saved */
    struct buf unread; /* bytes read from `fd` and not yet used */
};

/* Opens the sandbox's saved delta, or else its snapshot's. Having neither is no error. */
int rootfs_delta_open(struct rootfs_delta *rootfs_delta, const struct guest *guest, struct error *error);
void rootfs_delta_close(struct rootfs_delta *rootfs_delta);
int rootfs_delta_send(struct rootfs_delta *rootfs_delta, struct remote *remote, struct error *error);
/* Fetches the delta from the pod, and replaces the sandbox's saved delta all at once or not at all. */
int rootfs_delta_fetch(const struct rootfs_delta *rootfs_delta, const struct guest *guest, struct remote *remote,
                       bool at_end, struct error *error);
