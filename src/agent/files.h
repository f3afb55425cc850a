/* The files that the keeper gives a guest, below GUEST_FILES_PATH. */
#pragma once

#include "base/span.h"

/* Both take a frame's body. */
int files_write(struct span body);
int files_promise(struct span body);
