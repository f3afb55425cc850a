/* What agent/git_filter.h asks of the guest's own git, which knows the index that is in use and how to read it. */
#pragma once

#include "base/buf.h"

/* What the index has for a path. Of a conflict's entries, this is ours if there is one. */
struct git_staged {
    bool is_listed;
    bool is_intended; /* by `git add -N` */
    bool has_status;  /* the index has the file's size and times, by which git takes it for unchanged */
    char stage;
    char mode[8], hash[65];
};

/* Each `path` is relative to the current folder, which is the top of the work tree. All return false for a failure. */
bool git_command_look_up(const char *path, struct git_staged *out);
/* Gives the blob in the form that it has in the work tree. */
bool git_command_read_blob(const char *path, const struct git_staged *staged, struct buf *out);
bool git_command_remove(const char *path);
/* Enters the blob afresh, without the file's size and times. */
bool git_command_restage(const char *path, const struct git_staged *staged);
