/* What a folder holds, as statx() tells it. */
#pragma once

#include "base/span.h"

#include <sys/stat.h>

#define LISTING_MAX_ENTRIES 1000000

/* Enough to tell that a file has changed. Zeroed, it is no file. */
struct stamp {
    uint32_t mode; /* the type and ACCESSPERMS; never set-id bits */
    uint64_t inode, size, modified_ns, changed_ns;
    bool is_linked; /* it has other names, through which `changed_ns` moves too */
    bool is_whiteout, is_mount;
};

/* An empty `name` is the descriptor itself. What is missing is no error. */
int stamp_take(int dir_fd, const char *name, struct stamp *out);
bool stamp_equal(const struct stamp *a, const struct stamp *b);
/* The time of day from which on no change can leave a file with this stamp, or `safe_ms` if that is later. */
uint64_t stamp_raise_safe_time(const struct stamp *stamp, uint64_t safe_ms);
void stamp_await_safe_time(uint64_t safe_ms);

struct listed {
    char *name;
    struct stamp stamp;
};

struct listing {
    struct listed *items; /* sorted by name */
    size_t count;
};

#define AUTO_LISTING AUTO(listing_free)

/* A negative `dir_fd` is an empty folder. -E2BIG past LISTING_MAX_ENTRIES. */
int listing_read(int dir_fd, struct listing *out);
void listing_free(struct listing *listing);
