/*
 * Carries out a layout. Every path in the guest's tree is opened below its root, and no link in a grant is followed,
 * since grants hold whatever earlier guests left there.
 */
#pragma once

#include "backend/jail/ids.h"
#include "backend/jail/layout.h"
#include "backend/jail/view_mount.h"

#define HYPERVISOR_GUEST_PATH "/guest"

/* Opens each plain host path as a detached mount. Root calls this outside the namespaces, anyone else inside. */
int mounts_open_sources(struct layout *layout, struct error *error);
/* For root: makes the guest the owner of each grant. */
int mounts_map_owners(const struct layout *layout, const struct ids *ids, pid_t guest_pid, struct error *error);

/*
 * In the guest's namespaces, once the sources are open, with the store's folder of folders as the current one. Opens
 * detached mounts for what a guest writes to the store: an image's root as `*root_fd`, a lasting home, a :cow
 * workspace, and under --disk the scratch folders.
 */
int mounts_open_layers(const struct guest *guest, struct layout *layout, int *root_fd, struct error *error);

struct guest_tree {
    int root_fd;
    int files_fd;  /* the writable side of GUEST_FILES_PATH */
    int covers_fd; /* the read-only side, which the guest sees */
    int agent_fd;  /* or -1 */
    int git_fd;    /* what the file view makes up for the guest's git; or -1 */
};

#define GUEST_TREE_INIT ((struct guest_tree){ -1, -1, -1, -1, -1 })

/* In the guest's namespaces, after all else has been opened in /dev: opens each served entry as a detached mount. */
int mounts_open_served(struct layout *layout, const struct view_mount *view, struct guest_tree *tree,
                       struct error *error);

/*
 * Opens the agent's program on a read-only mount. A guest can have the program run again through /proc/self/exe, and so
 * get hold of the file, which the guest owns if the caller installed it.
 */
int mounts_open_agent(const char *path, struct guest_tree *tree, struct error *error);

/*
 * Attaches the root of a tree on top of the process's own, or else at HYPERVISOR_GUEST_PATH in `outer`. Then builds all
 * of the tree that does not depend on the network namespace.
 */
int mounts_begin(struct layout *layout, struct guest_tree *tree, const struct guest_tree *outer, struct error *error);
/* Builds the rest, with the guards. */
int mounts_finish(struct layout *layout, struct guest_tree *tree, struct error *error);
/* Makes the root and the ENTRY_FRAMEs read-only. */
int mounts_seal(const struct layout *layout, const struct guest_tree *tree, struct error *error);
int mounts_enter(const struct guest_tree *tree, struct error *error);

/* Whether a guard's path exists without its guard, as after the host has renamed a file over it. */
bool mounts_guard_is_off(const struct layout *layout, const struct layout_guard *guard);
int mounts_apply_guard(struct layout *layout, int covers_fd, const struct layout_guard *guard, struct error *error);
