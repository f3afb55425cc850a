/* The patterns of .gitignore files, which a guest may have written. No I/O. */
#pragma once

#include "base/buf.h"

/* Of one file. */
#define IGNORE_MAX_BYTES (256 * KIB)

struct ignore {
    const struct ignore *outer; /* asked when no pattern here matches; borrowed */
    size_t folder_len;          /* how much of a path is the folder that they start from, with its slash */
    struct buf text;
};

/* Of that path alone: what lies in an ignored folder is ignored whatever this says. `rules` may be NULL. */
bool ignore_matches(const struct ignore *rules, const char *path, bool is_folder);
