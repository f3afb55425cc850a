/* Extended attributes. Only those of users pass, as the others give rights on the host. */
#pragma once

#include "workspace/view/view.h"

void xattr_add_operations(struct fuse_lowlevel_ops *operations);
