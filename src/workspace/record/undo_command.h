/* TREE_UNDO: runs workspace/record/undo.h, and tells the user what came of it. */
#pragma once

#include "workspace/helper/requests.h"

int undo_command_run(struct tree_request *request, struct error *error);
