/*
 * Keeps audit files that lie in a system or toolchain folder from guests. An audit file has rotated copies, and later
 * files of the same name. The guest gets only the other entries that the folder has at its start, so none ever shows.
 */
#pragma once

#include "backend/jail/plan.h"

/* Called after all other entries are planned. */
int outputs_plan_folders(struct plan *plan, struct error *error);
