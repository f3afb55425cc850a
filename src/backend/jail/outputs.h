/*
 * Keeps hushbox's own output from guests: the files of --audit, --learn and --status-file, wherever they show.
 *
 * An audit file also has rotated copies, and later files of the same name. In a system or PATH folder, the guest gets
 * only the entries that the folder has at its start, so none of those ever shows. In a shared folder, such files are
 * covered at the start, and by the keeper as they appear.
 */
#pragma once

#include "backend/jail/plan.h"

/* Called after all other entries are planned. Fills the layout's `audit_files`. */
int outputs_plan_folders(struct plan *plan, struct error *error);
/* Adds a guard for each rotated copy that has none yet. */
int outputs_guard_rotated(const struct spec *spec, struct layout *layout, struct error *error);
