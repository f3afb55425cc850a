/* The files that the keeper gives a guest, below GUEST_FILES_PATH. */
#pragma once

#include "base/wire.h"

/* Both take a frame's body. */
int files_write(struct reader *reader);
int files_promise(struct reader *reader);
