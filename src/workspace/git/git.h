/* Repositories on the host, read without running git. For `shortage`, see workspace/shortage.h. */
#pragma once

#include "spec/spec.h"
#include "workspace/git/config.h"
#include "workspace/git/index.h"

#include <limits.h>

struct repository {
    char tree[PATH_MAX];   /* the work tree; for a bare repository, the same as `dir` */
    char dir[PATH_MAX];    /* what ".git" leads to */
    char common[PATH_MAX]; /* has the config and hooks; differs from `dir` for a linked work tree */
    int shortage;          /* set whether the repository was opened or not */
};

/* Opens a repository from a ".git" of any type, or from the repository's own folder. */
bool git_open(const char *entry, struct repository *out);
/* The nearest repository above `path`. */
bool git_find(const char *path, struct repository *out);
/* Whether `dir` itself names `tree` as its work tree. A ".git" file alone proves nothing: a guest can write one. */
bool git_is_linked_back(struct repository *repository);

/* The length in bytes of the hashes that name the repository's objects. */
size_t git_hash_len(const struct repository *repository, int *shortage);
/* Reads the index file `name` into `bytes`, which `index` borrows. After a failure, `index` has no entries. */
int git_open_index(const struct repository *repository, const char *name, struct buf *bytes, struct git_index *index);

/* Adds the system's and the caller's config. */
void git_load_callers_config(const struct spec *spec, struct git_config *config);
/* Adds them as they count in the workspace. Returns whether that is in a repository, which `config` then borrows. */
bool git_load_workspace_config(const struct spec *spec, struct repository *repository, struct git_config *config);
