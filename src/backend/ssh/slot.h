/*
 * Where a run without a name keeps the sync state of its workspace's copy, so that the next run sends only what has
 * changed. Runs at the same time each take a slot, and so a copy, of their own.
 */
#pragma once

#include "spec/spec.h"

#define SLOT_MAX_COUNT 256 /* for one workspace on one machine */

/*
 * Returns a locked folder, or a negative errno. `id` gets the copy's name (FOLDER_NAME_BYTES). A run resets its copy,
 * so one with an earlier run's unfetched changes is left alone: the slot gets a new copy, and `left_id` names the old.
 */
int slot_take(const struct spec *spec, const char *workspace, char *id, char *left_id, struct error *error);
