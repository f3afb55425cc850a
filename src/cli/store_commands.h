/* The commands for images, snapshots and volumes. The first word of each says which. */
#pragma once

#include "cli/arguments.h"

int command_pull(struct invocation *invocation);
int command_list_stored(struct invocation *invocation);
int command_remove_stored(struct invocation *invocation);
int command_prune(struct invocation *invocation);
int command_import(struct invocation *invocation);
int command_export(struct invocation *invocation);
int command_volume_create(struct invocation *invocation);
