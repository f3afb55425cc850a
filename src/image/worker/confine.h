/* Both functions make this process root of `owners`, tie its life to its parent thread, and confine it for good. */
#pragma once

#include "store/owners.h"

/* Makes FOLDER_FILES in an empty folder, and closes `folder_fd`. Returns a descriptor of FOLDER_FILES, the new root. */
int confine_to_new_layer(const struct owners *owners, int folder_fd, struct error *error);
/* Afterwards the process can read only `folder_fds`, and write only to descriptors that it has. */
int confine_to_reading(const struct owners *owners, const int *folder_fds, size_t count, struct error *error);
