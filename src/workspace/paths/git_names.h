/* The paths that git's config names, and that git therefore obeys. */
#pragma once

#include "base/stamp.h"

#define GIT_NAMES_MAX_CONFIG_BYTES (16 * MIB)
#define GIT_NAMES_MAX_COUNT 10000
#define GIT_NAMES_MAX_CONFIGS 1000

/* Each is absolute, or starts from a work tree. Zeroed, there are none. */
struct git_names {
    struct strv folders;  /* of hooks, and templates */
    struct strv programs; /* and the other single files */
    struct strv trees;    /* core.worktree, which starts from the repository's folder */
    struct strv configs;  /* absolute: all that git would read, whether they exist or not */
    bool is_partial;      /* git can read a config that this process cannot */
};

#define AUTO_GIT_NAMES AUTO(git_names_free)

struct config_copy {
    char *path;
    struct buf text;
    struct stamp stamp;
};

/* Configs as they were before this process was confined. */
struct config_copies {
    struct config_copy *items;
    size_t count;
    bool takes_more;
};

void git_names_free(struct git_names *names);
void config_copies_free(struct config_copies *copies);

/* Adds what a config and all its includes name, whatever their conditions. -E2BIG or -EFBIG past a limit. */
int git_names_read(struct git_names *names, const char *config, const char *home, struct config_copies *copies);
/* Adds what one config's text names. `folder` is the one that has it. No I/O. */
int git_names_parse(struct git_names *names, struct span text, const char *folder, const char *home);
