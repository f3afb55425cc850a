/*
 * The files that the guest's kernel knows, and the names that it knows them by.
 *
 * A node stands for one inode, of the host or of the held layer, and keeps no descriptor unless the guest has it open.
 * It is reached by a path built from its names, and what is found there is checked to be that inode. A node that loses
 * its last name is retired: its inode's number may come back for another file, which then gets a node of its own.
 *
 * Under a :cow workspace it is the other way round: a node stands for one name, and follows it to any new inode, or
 * stays as an empty ghost. overlayfs keeps what it has looked up, and fails that path for good if it leads elsewhere.
 *
 * Nodes are freed only by nodes_collect(), between requests, so a pointer to one lasts for a whole request.
 */
#pragma once

#include "workspace/view/chain_table.h"

#include <stdbool.h>
#include <sys/stat.h>
#include <sys/types.h>

#define VIEW_MAX_NODES 4000000
#define VIEW_MAX_NAMES 8000000
/* Lower ids belong to workspace/view/top.h. */
#define NODE_FIRST_ID 64

struct view;

struct view_name {
    struct chain chain;
    struct view_name *next; /* of the same node */
    struct view_node *parent, *node;
    uint32_t plain_in; /* the epoch in which it was last found to be a plain, saved file; see node_judge() */
    bool is_unseen;    /* the host moved the node here, and the kernel has not been told */
    char text[];
};

struct node_stamp {
    uint64_t size, modified_ns, changed_ns;
};

struct view_node {
    struct chain chain;
    struct view_name *names;       /* the latest first; a folder has at most one, and a root none */
    struct view_node *next_unused; /* for nodes_collect() */
    struct open_file *file;        /* while the guest has it open */
    struct snapshot *snapshot;     /* of a credential file: see workspace/view/content.h */
    uint64_t device, inode, lookups;
    struct node_stamp seen; /* when the view last looked, or changed it */
    uint32_t id, mode;
    uint32_t users;         /* the names in this folder, and pins */
    uint32_t turn;          /* of the last request that worked in this folder */
    pid_t lister;           /* the last process that listed its extended attributes */
    int watch, layer_watch; /* inotify's descriptors, or 0 */
    uint32_t generation;    /* of the settings with which the content was judged */
    uint16_t root, share;

    bool is_held : 1; /* the inode is the layer's */
    bool follows_name : 1, was_opened : 1;
    bool was_linked : 1, is_unsure : 1; /* see attributes_lifetime() */
    bool is_retired : 1, is_unused : 1;
    bool is_remote : 1;                                /* a folder that another machine can change, unseen by inotify */
    bool is_hidden : 1, is_refused : 1, was_named : 1; /* the last: the user was told of the refusal */

    /* These hold until the host changes the file. */
    bool is_made : 1;   /* by this guest */
    bool is_guests : 1; /* the guest has written or could read every byte */
    bool is_judged : 1, is_key : 1, is_searched : 1, has_value : 1;
    bool is_cached : 1; /* the kernel's pages are right */
};

struct view_nodes {
    struct chain_table identities, names;
    struct view_node **by_id, *unused;
    uint32_t *spare_ids;
    size_t id_count, spare_count;
    uint64_t seed;
    uint32_t folder_moves;
};

/* NULL for an id that no node has. */
struct view_node *node_by_id(const struct view *view, uint64_t id);
/* Finds or makes the node of a file. */
int node_of(struct view *view, uint16_t root, const struct stat *status, bool is_held, struct view_node **out);
/* Makes a node that follows its name. */
int node_for_name(struct view *view, uint16_t root, const struct stat *status, struct view_node **out);
/* Makes a retired node, which stands for a file that is gone. */
int node_make_ghost(struct view *view, mode_t type, struct view_node **out);
bool node_is(const struct view_node *node, const struct stat *status);
/* Has a node stand for another inode, with which its file has been replaced. */
void node_rekey(struct view *view, struct view_node *node, const struct stat *status, bool is_held);

/* Takes note of a file's status, and returns whether someone else has changed the file since the last look. */
bool node_observe(struct view_node *node, const struct stat *status);
/* Takes note of a file's status after a change of the view's own. */
void node_accept(struct view_node *node, const struct stat *status);
/* Forgets all that rests on the file's content. */
void node_doubt(struct view_node *node);
struct node_stamp node_stamp_of(const struct stat *status);

/* A pin keeps a node from being freed. Both take NULL. */
struct view_node *node_pin(struct view_node *node);
void node_unpin(struct view *view, struct view_node *node);
/* After anything that may have left the node without a use. */
void node_release(struct view *view, struct view_node *node);
void nodes_collect(struct view *view);

struct view_name *name_find(const struct view *view, const struct view_node *parent, const char *text);
/* Has the name lead to `node`, and no longer to any other. */
int name_set(struct view *view, struct view_node *parent, const char *text, struct view_node *node);
/* Takes NULL. */
void name_drop(struct view *view, struct view_name *name);

/* Both write a real host path to PATH_MAX bytes. -ESTALE if a folder on the way has no name any more. */
int name_path(const struct view *view, const struct view_node *parent, const char *text, char *out);
int node_path(const struct view *view, const struct view_node *node, char *out);
