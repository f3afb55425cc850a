/* Repositories on the host, read without running git. For `shortage`, see workspace/shortage.h. */
#pragma once

#include "spec/spec.h"
#include "workspace/git/config.h"
#include "workspace/git/index.h"
#include "workspace/guard_search.h"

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

/* Every path, whether it exists or not, that decides what the host's git runs in a repository. */
struct git_controls {
    struct strv configs;
    struct strv hook_folders;
    struct strv others;
    int shortage;
};

void git_list_controls(const struct spec *spec, const char *entry, struct git_controls *controls);
void git_controls_free(struct git_controls *controls);
/* Adds the index's credential files, and the ".git" of each submodule, which `git status` enters wherever it lies. */
void git_search_index(const char *entry, struct guard_search *search);

/*
 * Whether git tracks the file: 1, 0 or a negative errno. A guest can put any name in the index, so a file that was once
 * hidden from a guest counts as tracked only if the index has its exact content. With `remember`, an untracked file is
 * marked as hidden, and a failure to mark it is an error.
 */
int git_tracks(const struct spec *spec, const char *path, bool remember);
/* Marks a path as once hidden, so that git_tracks() requires the index to have its exact content. */
int git_distrust(const struct spec *spec, const char *path);
