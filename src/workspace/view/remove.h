/* Removes files and folders: from the host, or only for the guest, by a whiteout. */
#pragma once

#include "workspace/view/entry.h"

/* Whether the host keeps its file when the guest removes the entry, which has been judged: 1, 0 or a negative errno. */
int remove_spares_host(struct view *view, struct view_entry *entry);
/* Removes an entry that is no folder. */
int remove_file(struct view *view, struct view_entry *entry, bool spares_host);

void remove_add_operations(struct fuse_lowlevel_ops *operations);
