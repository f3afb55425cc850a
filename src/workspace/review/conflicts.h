/*
 * Keeps the side that loses a conflict, in a new folder below conflicts/ in the state folder. So that git obeys nothing
 * there, the folder is flat, names get a number and a suffix, and a link becomes a file holding its target.
 */
#pragma once

#include "base/flush.h"
#include "base/span.h"
#include "base/stamp.h"
#include "spec/spec.h"

struct conflicts {
    const struct spec *spec; /* borrowed; says where the state folder is */
    const char *side;        /* "host" or "guest" */
    int fd;                  /* -1 at first, and once the folder is complete */
    char path[PATH_MAX];
    size_t count;
    struct flush flush;
};

#define AUTO_CONFLICTS AUTO(conflicts_free)

/* Removes the folder unless it was completed. */
void conflicts_free(struct conflicts *conflicts);
/* Copies a file or a link from below `root_fd`, and passes over anything else. */
int conflicts_keep(struct conflicts *conflicts, int root_fd, const char *path, const struct stamp *stamp,
                   struct error *error);
/* If any file was kept, flushes the folder to the disk and adds a line that names the folder. */
int conflicts_complete(struct conflicts *conflicts, struct strv *lines, struct error *error);
