/* The first stage of `undo`: compares the log with the disk, and chooses the names to undo. It changes no file. */
#pragma once

#include "workspace/record/undoing.h"

void undo_choose(struct undoing *undoing);
