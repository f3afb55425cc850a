/* The last stage of `undo`: restores and moves back what was there before. */
#pragma once

#include "workspace/record/undoing.h"

void undo_put_back(struct undoing *undoing);
