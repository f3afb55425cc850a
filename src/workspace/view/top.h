/* The part of the mount that is made up: its top folder, which has the roots, and the files for the guest's git. */
#pragma once

#include "workspace/view/view.h"

/* Each takes an id that belongs to no node. */
void top_look_up(fuse_req_t request, fuse_ino_t parent_id, const char *name);
void top_get_attributes(fuse_req_t request, fuse_ino_t id);
int top_open(struct view *view, fuse_ino_t id, struct fuse_file_info *info);
int top_read(const struct view *view, fuse_ino_t id, uint64_t offset, size_t len, struct span *out);
