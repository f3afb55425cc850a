/*
 * The paths of a workspace and of its distant copy, as one tree. For each, the ledger keeps how both sides were
 * stamped when they were last compared. A guest cannot set a file's ctime, so no change of its goes unseen.
 */
#pragma once

#include "base/error.h"
#include "workspace/review/content.h"
#include "workspace/sync/ignore.h"
#include "workspace/sync/transfer.h"

#define SYNC_STATE_MAX_NODES 1000000
#define SYNC_STATE_MAX_CHILDREN 200000

struct node {
    char *name;
    struct node *parent;
    struct node **children; /* sorted by name */
    size_t count;
    size_t path_len;
    unsigned depth;

    /* Kept. */
    struct stamp near;
    struct stamp far;
    struct digest digest; /* of `near`, if that is git's index */
    bool differs;         /* the far side has what the workspace did not take */
    bool is_left_there;   /* it is ignored, and the caller knows that the far side has it */

    /* What the caller asks. */
    struct span stand_in; /* what is sent in place of a hidden file */
    bool is_hidden;
    bool is_guarded; /* nothing comes back to it, or below it */
    bool is_pinned;  /* it keeps its type, as something guarded depends on it */
    bool is_shown;   /* nothing in it is ignored */
    bool is_wanted;  /* it is sent even if it is excluded, as something tracked or shown needs it */

    /* What is found. */
    struct stamp near_now;
    struct stamp far_now;
    struct ignore own_rules;
    const struct ignore *rules; /* for its children */
    bool is_in_git, is_repository;
    bool is_excluded;  /* by a pattern */
    bool is_skipped;   /* it is ignored, or cannot be compared */
    bool is_read_only; /* a folder in which nothing can be written here */
    bool is_unlisted;  /* a far folder that could not be read */
    bool is_asked;     /* for its far listing */

    /* While it comes back. */
    bool has_news, has_failed, is_settled;
};

/* A file or folder for which a stand-in was sent, whatever its name has become. */
struct veil {
    uint64_t inode;
    uint64_t born_ns;     /* tells it from a later owner of that inode; or 0 */
    uint64_t modified_ns; /* does so without `born_ns`, and then an edit lifts the veil */
};

struct sync_state {
    struct node root;
    size_t node_count;
    struct veil *veils;
    size_t veil_count;
};

void sync_state_free(struct sync_state *sync_state);
/* Into a zeroed `ledger`. -ENOENT if that folder has none. */
int sync_state_load(struct sync_state *sync_state, int folder_fd);
int sync_state_save(const struct sync_state *sync_state, int folder_fd);

/* Finds it or adds it. -EINVAL for what is no name, -ELOOP if it lies too deep, and -E2BIG past a limit above. */
int sync_state_child(struct sync_state *sync_state, struct node *parent, struct span name, struct node **out);
/* The same for a relative path. */
int sync_state_path(struct sync_state *sync_state, struct node *from, struct span path, struct node **out);

struct node_path {
    char text[4096];
};

/* Relative to the workspace. */
struct node_path node_path(const struct node *node);
/* Whether that side has changed since the ledger's entry. What is in a folder is no part of it. */
bool node_changed_near(const struct node *node);
bool node_changed_far(const struct node *node);
/* Drops what is kept of it, and of all below it. */
void node_forget(struct node *node);
