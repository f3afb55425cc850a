/* What one folder holds, read in one go. Nothing else in hushbox reads a folder. */
#pragma once

#include "base/buf.h"
#include "base/stamp.h"

#include <dirent.h>

enum listing_flags {
    LISTING_SORTED = 1,  /* by name; otherwise in the file system's order */
    LISTING_STAMPED = 2, /* leaves out a file that is gone before it is stamped */
};

struct listed {
    const char *name;   /* never "." or ".." */
    unsigned char type; /* a DT_ value, also on a file system that does not keep them */
    struct stamp stamp; /* only with LISTING_STAMPED */
};

/* The entries of one folder. A zeroed listing is empty. */
struct listing {
    struct listed *items;
    size_t count;
    struct buf names;
};

#define AUTO_LISTING AUTO(listing_free)

/*
 * Lists the folder at `path`, which is opened as openat() would; or, if `path` is NULL, reads `dir_fd` from its offset
 * on. Returns 0 or a negative errno, and -E2BIG past `max_count` entries unless that is 0. After a failure, `out` has
 * the entries that were read until then.
 */
int listing_read(int dir_fd, const char *path, enum listing_flags flags, size_t max_count, struct listing *out);
void listing_free(struct listing *listing);

/* `type` is a DT_ value, and may be DT_UNKNOWN. A negative result ends the listing. */
typedef int listing_visitor(void *context, const char *name, unsigned char type);

/* Shows `visit` each entry of `fd` from its offset on, and keeps none, so a folder may have any number. */
int listing_visit(int fd, listing_visitor *visit, void *context);
