/*
 * What a worker is asked, through proto/helper.h. Before it touches a tar it becomes root of store/owners.h, and gives
 * up the network and all files but those of its task. Its first request starts with the caller's name.
 */
#pragma once

#include "image/request.h"
#include "image/worker/unpack.h"
#include "store/item.h"

enum work_type {
    WORK_UNPACK = 0x100, /* fds: an empty folder, a pipe */
    WORK_OPEN,           /* any number of times after that: a path among what was unpacked */
    WORK_DISCARD,        /* last: removes what it can of that */
    WORK_EXPORT,         /* as IMAGE_EXPORT */

    WORK_DONE, /* for WORK_UNPACK, the fields of struct unpacked; for WORK_OPEN, fds: the file */
};

/* These return only if the worker could not be confined. */
int work_unpack(struct image_request *request, struct error *error);
int work_export(struct image_request *request, struct error *error);
