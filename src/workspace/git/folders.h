/* Where a repository keeps its files, found so that a guest's links and pointers lead nowhere that it cannot read. */
#pragma once

#include "workspace/paths/rules.h"

#include <limits.h>

/* Each path is real. */
struct git_folders {
    char tree[PATH_MAX];
    char dir[PATH_MAX];    /* has HEAD and the index */
    char common[PATH_MAX]; /* has the objects and the refs; differs from `dir` for a linked work tree */
};

/* Gives `tree` the nearest folder above the real path `path` that has a ".git". -ENOENT if there is none. */
int git_folders_find_tree(const char *path, char *tree);
/* Gives `tree` the work tree that the repository's folder `dir` claims. -ENOENT if there is none. */
int git_folders_tree_of(const char *dir, char *tree);
/* Opens the repository of the work tree `tree`. -EXDEV if it leads out of the shares, or into what is hidden. */
int git_folders_open(const struct path_rules *rules, const char *tree, struct git_folders *out);
/* The length in bytes of the hashes that name the objects of a repository with this config, or a negative errno. */
int git_folders_hash_len_by(struct span config);
/* The same by the config in the folder `common`. Without one, git takes SHA-1. */
int git_folders_hash_len_of(const char *common);
/* The same for the repository's folder `dir`. -ENOENT if it has no config. */
int git_folders_hash_len_in(const char *dir);

/* Opens a regular file below the real path `folder`, through no link. Anything else there is -EINVAL. */
int git_folders_open_file(const char *folder, const char *name);
int git_folders_read_file(const char *folder, const char *name, struct buf *out, size_t max);
