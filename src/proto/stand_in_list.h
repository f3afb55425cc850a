/*
 * The stand-ins that a guest has been served, from workspace/git/commit_guard.h to agent/git_filter.h. It tells the
 * guest nothing that it cannot read.
 *
 * The host does not know where the guest has a file, so a file is recognised by its content and its relative path.
 */
#pragma once

#include "base/wire.h"

/* In GUEST_FILES_PATH: the filter, and the list for a guest that has no file view. */
#define GUEST_FILE_GIT_FILTER "git-filter"
#define GUEST_FILE_STAND_INS "git-stand-ins"
/* The folder there in which a file view makes up its files, and their names. */
#define GUEST_FOLDER_GIT "git"
#define MADE_UP_EXCLUDES "excludes"
#define MADE_UP_STAND_INS "stand-ins"

#define STAND_IN_LIST_MAX_BYTES (16 * MIB)
/* How much of a file stand_in_list_match() wants. */
#define STAND_IN_LIST_CONTENT_BYTES (8 * MIB)

struct listed_stand_in {
    struct span path; /* below the top of its work tree, or else of its share */
    bool is_opaque;   /* nothing tells an edited version from another file, so any content at `path` counts */
    uint64_t size, fingerprint;
    struct span placeholders; /* each with a NUL after it */
};

void stand_in_list_put(struct buf *out, const struct listed_stand_in *entry);

enum stand_in_match {
    MATCHES_NONE,
    MATCHES_ALTERED, /* an edited stand-in that still has a placeholder, or a copy under another name */
    MATCHES_SERVED,
};

/* `path` is relative to the top of a work tree. Unless `is_whole`, `content` is only the file's start. */
enum stand_in_match stand_in_list_match(struct span list, struct span path, struct span content, bool is_whole);
