/* Makes files, folders and links: on the host, or in the held layer. */
#pragma once

#include "workspace/view/view.h"

void create_add_operations(struct fuse_lowlevel_ops *operations);
