/* For vet.h: where the paths in git's control files may lead. */
#pragma once

#include "workspace/paths/rules.h"

/*
 * Resolves `path` from `folder` into `out`, if it leads into a share by no link, and has ".." only at its start: then
 * no later change to a folder on the way can make it lead elsewhere unnoticed. Its end need not exist.
 */
bool vet_resolve(const struct path_rules *rules, const char *folder, struct span path, char *out);
/* Whether `folder` is where a repository in the shares keeps a submodule's own. */
bool vet_is_module(const struct path_rules *rules, const char *folder);
/*
 * Whether any later run reads the config in `git_dir` before it can change where `path` leads from there. A run finds
 * a repository only as it enters the work tree, by a ".git" that stays: a folder, or the file at the top of a share.
 */
bool vet_stays_in_sight(const struct path_rules *rules, const char *git_dir, struct span path, const char *resolved);
/* Whether a work tree may be at `path`, which vet_resolve() gave, for the repository in `git_dir`. */
bool vet_is_work_tree(const struct path_rules *rules, const char *git_dir, const char *path);

/* Whether `path` leads from `folder` to a place in the shares where nothing is, as after `git mv`. */
bool vet_leads_nowhere(const struct path_rules *rules, const char *folder, struct span path);

/* The path in a ".git" file, a `commondir` or a `gitdir`, as git reads it; empty if there is none. */
struct span vet_pointer_path(const char *file, struct span text);
/* Whether the pointer `file` may have `path`. */
bool vet_pointer_is_harmless(const struct path_rules *rules, const char *file, struct span path);
