/* Writing an OCI archive. Its layers are plain tars, as those of `docker save` are. */
#pragma once

#include "image/format/image.h"

/* `image` has its fields and its number of layers, and `folder_fds` one folder for each. `fd` may be a pipe. */
int layout_write(int fd, const char *name, struct image *image, const int *folder_fds, struct error *error);
