/* The second stage of `undo`: takes the guest's work away, and plans the moves. */
#pragma once

#include "workspace/record/undoing.h"

void undo_clear(struct undoing *undoing);
