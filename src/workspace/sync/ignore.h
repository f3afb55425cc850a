/* The patterns of .gitignore files, which a guest may have written. No I/O. */
#pragma once

#include "base/buf.h"

/* The limit on one file of patterns. */
#define IGNORE_MAX_BYTES (256 * KIB)

struct ignore {
    const struct ignore *outer; /* asked when no pattern in `text` matches; borrowed */
    size_t folder_len;          /* the length of the patterns' folder in a path, with its slash */
    struct buf text;
};

/* Judges `path` alone: the caller must also ignore all that is in an ignored folder. `rules` may be NULL. */
bool ignore_matches(const struct ignore *rules, const char *path, bool is_folder);
