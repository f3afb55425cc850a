/* What is hidden and protected in the workspace: credentials, and the files that the host's git obeys. */
#pragma once

#include "backend/jail/plan.h"

int workspace_guards_plan(struct plan *plan, struct error *error);
/* After all guards: tells the caller what is hidden. */
void workspace_guards_announce(struct plan *plan);
/* After the guest has ended: warns of what it left for the host's git to obey. */
void workspace_guards_review(struct plan *plan);
