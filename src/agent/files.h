/* The files that the keeper gives a guest, below GUEST_FILES_PATH. */
#pragma once

#include "base/span.h"

/* Handle the body of a FRAME_FILE and of a FRAME_PROMISE. */
int files_write(struct span body);
int files_promise(struct span body);

/* Whether writing to `path` could change a folder of the caller's, by the content of GUEST_FILE_SHARED_PATHS. */
bool files_path_is_shared(struct span shared_paths, const char *path);
