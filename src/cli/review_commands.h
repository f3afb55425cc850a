/* The commands that act on what a run has left: [NAME] [-- PATH...] */
#pragma once

#include "cli/arguments.h"

int command_diff(struct invocation *invocation);
int command_apply(struct invocation *invocation);
int command_discard(struct invocation *invocation);
int command_undo(struct invocation *invocation);
