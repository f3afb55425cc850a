/* What a name in a folder leads to: on the host, in the held layer, and so for the guest. */
#pragma once

#include "workspace/view/view.h"

struct view_entry {
    int host_fd, layer_fd;    /* of the folder; negative where there is none */
    struct kept_folder *kept; /* from which `host_fd` is borrowed; or NULL */
    struct view_node *parent;
    const char *name;
    struct stat host, layer; /* `st_mode` is 0 for no file */
    struct path_verdict verdict;
    char path[PATH_MAX];
};

/* Declares an entry. The path is not cleared, as that would show in each request's time. */
#define DECLARE_ENTRY(entry) \
    AUTO(entry_close) struct view_entry entry; \
    (entry).kept = NULL; \
    (entry).host_fd = (entry).layer_fd = -1

void entry_close(struct view_entry *entry);

/* -EACCES for a file of the kernel's own, as in a /proc that is mounted in a share: there the server is "self". */
int check_file_system(int fd);

/* Opens a folder, in which entry_look() can then look at any number of names. `parent` may be NULL, for -ESTALE. */
int entry_enter(struct view *view, struct view_node *parent, struct view_entry *entry);
/* Borrows `name`. A name that leads nowhere is no failure. */
int entry_look(struct view *view, struct view_entry *entry, const char *name);
int entry_find(struct view *view, struct view_node *parent, const char *name, struct view_entry *entry);
/* Finds a name that still leads to the node. */
int entry_of_node(struct view *view, const struct view_node *node, struct view_entry *entry);

static inline bool status_is_whiteout(const struct stat *status)
{
    return S_ISCHR(status->st_mode) && status->st_rdev == 0;
}

/* Whether the layer decides what the guest finds. A folder that both sides have is the host's. */
static inline bool entry_is_held(const struct view_entry *entry)
{
    return entry->layer.st_mode && !(S_ISDIR(entry->layer.st_mode) && S_ISDIR(entry->host.st_mode));
}

/* What the guest finds, or NULL. */
const struct stat *entry_status(const struct view_entry *entry);
/* The index of the innermost share that has the path. */
uint16_t share_of_path(const struct view *view, const char *path);
/* Sets `verdict`, for the path with that mode. */
int entry_judge(struct view *view, struct view_entry *entry, mode_t mode);
/* As entry_judge(), and fails if the guest may change nothing there. */
int entry_judge_change(struct view *view, struct view_entry *entry, mode_t mode);
/* As renameat2(). RENAME_NOREPLACE guards against a file that the host has just made, where the file system has it. */
int host_rename(int from_fd, const char *from, int to_fd, const char *to, unsigned flags);
/* The node of what the guest finds, which is entered under this name; or -ENOENT. */
int entry_node(struct view *view, const struct view_entry *entry, struct view_node **out);

/*
 * Opens the node's inode, and returns the descriptor, with its status in `out`. -ESTALE if no name leads to it any
 * more, at which the kernel looks the path up afresh.
 */
int node_open(struct view *view, struct view_node *node, int flags, struct stat *out);
int node_stat(struct view *view, struct view_node *node, struct stat *out);
/* The strictest verdict of all the node's names, and in `path` the name that is the most guarded; or "" for none. */
int node_judge(struct view *view, struct view_node *node, const struct stat *status, struct path_verdict *out,
               char *path);
