/* Both make this process root of `owners`, tie its life to the thread that started it, and confine it for good. */
#pragma once

#include "store/owners.h"

/* Makes FOLDER_FILES in an empty folder, and closes `folder_fd`. Returns a descriptor of FOLDER_FILES, the new root. */
int confine_to_new_layer(const struct owners *owners, int folder_fd, struct error *error);
/* The process can then read those folders, and write only to descriptors that it has. */
int confine_to_reading(const struct owners *owners, const int *folder_fds, size_t count, struct error *error);
