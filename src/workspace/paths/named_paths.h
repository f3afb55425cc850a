/* The paths that mean more than their names say, because the rules, a git config or a link name them. No I/O. */
#pragma once

#include "workspace/paths/match.h"
#include "workspace/paths/name_tree.h"

/* Counts the folders on the way too. */
#define NAMED_MAX_PATHS 50000

enum named_flag {
    NAMED_HIDDEN = 1 << 0,
    NAMED_READ_ONLY = 1 << 1,
    NAMED_CONTROL = 1 << 2,
    NAMED_SOURCE = 1 << 3,
    NAMED_ANY_HOOKS = 1 << 4, /* a config here cannot be read, so any file with a hook's name may be one */

    NAMED_PROGRAM = 1 << 5,      /* a control, unless it is a folder */
    NAMED_AUDIT_FOLDER = 1 << 6, /* has an audit file, and so perhaps its rotated copies */
    NAMED_WAY = 1 << 7,          /* a link here would lead a guarded path elsewhere */
    NAMED_FIXED = 1 << 8,        /* what names a path below here would not follow if this folder moved */
    NAMED_OUTWARD = 1 << 9,      /* a relative path leads from in here to a control outside */
    NAMED_ABOVE_TREE = 1 << 10,  /* a folder that moved here could bring a link in the place of a work tree */
};

#define NAMED_INHERITED (NAMED_HIDDEN | NAMED_READ_ONLY | NAMED_CONTROL | NAMED_SOURCE | NAMED_ANY_HOOKS)

/* What a path is to count as. */
struct path_meaning {
    unsigned flags;
    struct path_match as_file, as_folder; /* of a link that leads here, or of the name that the file had */
};

/* Its name is folded. */
struct named_path {
    struct name_node node;
    struct path_meaning meaning;
};

/* Zeroed, there are none. Nothing is ever taken out, so a path stays guarded for the rest of a run. */
struct named_paths {
    struct named_path root;
    size_t count;
};

void named_paths_free(struct named_paths *paths);
/*
 * Adds to the meaning of a real path, and gives `way_flags` to it and to each folder above it, but for the first
 * `free_depth` of them. Returns 1 if any of that is news, 0 if not, -E2BIG or -ENOMEM.
 */
int named_paths_add(struct named_paths *paths, const char *path, const struct path_meaning *meaning, unsigned way_flags,
                    size_t free_depth);
