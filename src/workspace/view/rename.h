/*
 * Renames. Between two plain names, the host's file moves. Otherwise a file is copied as the guest reads it, and then
 * removed, each step by the usual rules. For a folder that cannot simply move, EXDEV has programs do the same.
 */
#pragma once

#include "workspace/view/view.h"

void rename_add_operations(struct fuse_lowlevel_ops *operations);
