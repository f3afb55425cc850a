/*
 * The paths of a workspace and of its remote copy, as one tree. For each, the saved state has how both sides were
 * stamped when they were last compared. A guest cannot set a file's ctime, so none of its changes goes unseen.
 */
#pragma once

#include "base/error.h"
#include "workspace/paths/judge.h"
#include "workspace/review/content.h"
#include "workspace/sync/ignore.h"
#include "workspace/sync/transfer.h"

#define SYNC_STATE_MAX_NODES 1000000
#define SYNC_STATE_MAX_CHILDREN 200000

/* What the copy has of a regular file. The numbers are saved. */
enum sync_given {
    GIVEN_UNJUDGED, /* the file as it is, without a look at how it starts */
    GIVEN_PLAIN,
    GIVEN_STAND_IN,
    GIVEN_OWN, /* what this guest wrote */
};

struct sync_node {
    char *name;
    struct sync_node *parent;
    struct sync_node **children; /* sorted by name */
    size_t count;
    size_t path_len;
    unsigned depth;

    /* Saved between syncs. */
    struct stamp local;
    struct stamp remote;
    struct digest digest; /* of `local`, if that is git's index */
    bool differs;         /* the remote copy has a change that the workspace did not take */
    bool is_left_remote;  /* git ignores the path, and the caller was told that the copy has it */
    bool is_held;         /* the record has the guest's version, which stays in the copy */
    bool is_stale;        /* the copy is to get the workspace's version, whatever the stamps say */
    enum sync_given given;
    /* NULL, or the stand-in that was sent. For a vetted file, `content` is what the copy had at the last sync. */
    struct stand_in *stand_in;

    /* What the caller and the judge say. */
    struct path_verdict verdict; /* of the local file; for a new one, `writing` is set when it is about to be written */
    bool is_guarded;             /* nothing comes back to this path, or below it */
    bool is_pinned;              /* the path keeps its type, as a guarded path leads through it */
    bool is_shown;               /* by --show: nothing at or below the path is ignored */
    bool is_wanted;              /* sent even if excluded: it is, or leads to, a tracked, shown or credential file */

    /* What the scan finds. */
    struct stamp local_now;
    struct stamp remote_now;
    struct ignore own_rules;
    const struct ignore *rules; /* for the children */
    bool is_in_git, is_repository;
    bool is_excluded;  /* by a pattern */
    bool is_skipped;   /* ignored, or cannot be compared */
    bool is_read_only; /* a folder in which nothing can be written locally */
    bool is_unlisted;  /* a remote folder that could not be read */
    bool is_pipe;      /* that serves credentials, and so counts as a regular file */
    bool is_lock;      /* of git's, and so skipped */
    bool is_searched;  /* a skipped remote folder that is listed all the same */
    bool is_asked;     /* for its remote listing */

    /* While changes are copied. */
    bool has_remote_change; /* the remote copy has changed, at or below this path */
    bool is_to_hold;        /* the change is for the record, and not for the workspace */
    bool has_failed;        /* the change stays pending */
    bool is_settled;        /* both sides now agree */
};

/* A hidden file or folder, whatever its name has become. Nothing watches the renames between two syncs. */
struct hidden_file {
    uint64_t inode;
    uint64_t born_ns;     /* tells the file from a later owner of that inode; or 0 */
    uint64_t modified_ns; /* serves instead if `born_ns` is 0; then an edit ends the hiding */
};

struct sync_state {
    struct sync_node root;
    size_t node_count;
    struct hidden_file *hidden_files;
    size_t hidden_count;
    uint64_t values_id; /* of the task that last sent all that was due */
};

void sync_state_free(struct sync_state *state);
/* Loads into a zeroed `state`. Returns -ENOENT if the folder has no saved state. */
int sync_state_load(struct sync_state *state, int folder_fd);
int sync_state_save(const struct sync_state *state, int folder_fd);

/* Finds or adds a child. -EINVAL for an invalid name, -ELOOP if too deep, -E2BIG past a SYNC_STATE_MAX_ limit. */
int sync_state_child(struct sync_state *state, struct sync_node *parent, struct span name, struct sync_node **out);
/* As sync_state_child(), for each name of a relative path. */
int sync_state_path(struct sync_state *state, struct sync_node *from, struct span path, struct sync_node **out);

struct sync_node_path {
    char text[4096];
};

/* The node's path, relative to the workspace. */
struct sync_node_path sync_node_path(const struct sync_node *node);
/* Whether the local or the remote side differs from the saved state. A folder does not change with its entries. */
bool sync_node_changed_local(const struct sync_node *node);
bool sync_node_changed_remote(const struct sync_node *node);
/* Whether the copy has had the workspace's file at this path, or the guest's own version of it. */
bool sync_node_was_sent(const struct sync_node *node);
/* Has the path sent even if a pattern excludes it. */
void sync_node_want(struct sync_node *node);
/* Takes over what `stand_in` has, which may be NULL. */
int sync_node_keep_stand_in(struct sync_node *node, struct stand_in *stand_in);
/* Drops the saved state of the node, and of all below it. */
void sync_node_forget(struct sync_node *node);
