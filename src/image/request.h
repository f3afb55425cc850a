/*
 * The store's helper for images. This process speaks to the library and to registries, and reads JSON. Every tar is
 * read or written by a worker: the same program started afresh, so without any login, and confined (worker/work.h).
 */
#pragma once

#include "base/error.h"
#include "base/wire.h"

struct image_request {
    const char *user;   /* the caller's name */
    struct reader body; /* past that */
    const int *fds;
    size_t fd_count;
};

/* One file each, for the requests of proto/helper_requests.h. */
int image_pull(struct image_request *request, struct error *error);
int image_import(struct image_request *request, struct error *error);
int image_export(struct image_request *request, struct error *error);
