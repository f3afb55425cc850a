/* Reads a repository's refs from the disk, as they are or as they were. */
#pragma once

#include "workspace/git/folders.h"
#include "workspace/git/hash.h"
#include "workspace/git/refs.h"
#include "workspace/record/git_past.h"

/* As git_folders_open_file(). In all of these, a NULL `past` is the present. */
int git_ref_files_open(const struct git_past *past, const char *folder, const char *name);
/* Fills zeroed `out` with the settled refs below "refs/". -EOPNOTSUPP if they are kept in a reftable. */
int git_ref_files_read(const struct git_folders *folders, const struct git_past *past, struct git_refs *out);
/* What HEAD leads to; a zeroed hash on a branch with no commit. */
int git_ref_files_read_head(const struct git_folders *folders, const struct git_past *past, struct git_hash *out);
