/*
 * The one walker of trees on disk. A guest may be changing the tree meanwhile, so each step goes from a folder's
 * descriptor to one name in it and follows no link, and each folder is listed once, before any entry is visited.
 *
 * The walker calls `visit` for each entry of a folder. To enter a subfolder, the visitor calls walk_descend() or
 * walk_into(), and what it does afterwards is done on leaving; to skip one, it just returns. So the state of a level
 * lives on the visitor's stack, and the visitor decides which failures below it count. A negative result of `enter` or
 * `visit` ends the walk, with `path` at the entry that failed.
 *
 * A walk can compare two trees: it then visits each name that either folder has, once.
 *
 * The entries come sorted by name, and a walk holds one descriptor for each level of each tree.
 */
#pragma once

#include "base/listing.h"
#include "base/strv.h"

/* Entering a folder whose entry has this depth is -EMLINK. */
#define WALK_MAX_DEPTH 256

struct walk_folder {
    struct walk *walk;
    void *context;    /* from the call that entered this folder */
    int fd, other_fd; /* negative in a tree that has no such folder */
    unsigned depth;   /* of its entries: 0 at the top */
    struct listing listing, other_listing;
};

struct walk_entry {
    const struct walk_folder *folder;
    const char *name;
    const struct listed *listed, *other_listed; /* NULL in a tree that lacks the name, and for walk_one()'s entry */
};

struct walk {
    int (*enter)(const struct walk_folder *folder); /* may be NULL; once the folder is listed, before its entries */
    int (*visit)(struct walk *walk, const struct walk_entry *entry);
    void *context;
    bool takes_stamps;
    size_t max_entries; /* in one folder, past which its listing is -E2BIG; or 0 */

    struct buf path; /* whatever the caller put there, then a slash and a name for each level */
};

#define AUTO_WALK AUTO(walk_free)

void walk_free(struct walk *walk);

/* `path` without its first slash: empty at the top, and "a/b" below. */
static inline const char *walk_relative_path(const struct walk *walk)
{
    return buf_string(&walk->path) + (buf_len(&walk->path) > 0);
}

/* Visits the entries of a folder, or of two. The descriptors are borrowed, and may be O_PATH. */
int walk_tree(struct walk *walk, int fd, int other_fd, void *context);
/* Visits one entry, which need not exist, as if its folder had no others. Its name is not added to `path`. */
int walk_one(struct walk *walk, int dir_fd, const char *name, void *context);
/* For a visitor: opens the entry as a folder, and visits what is in it. */
int walk_descend(const struct walk_entry *entry, void *context);
/* As walk_descend(), for a visitor that has opened the folders itself with tree_open_folder(). */
int walk_into(const struct walk_entry *entry, int fd, int other_fd, void *context);
