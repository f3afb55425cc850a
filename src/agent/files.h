/* The files that the keeper gives a guest, below GUEST_FILES_PATH. */
#pragma once

#include "base/span.h"

/* Handle the body of a FRAME_FILE and of a FRAME_PROMISE. */
int files_write(struct span body);
int files_promise(struct span body);
