/*
 * Work that would be lost with a sandbox: changes to a :cow workspace that were not applied, and changes that are still
 * in a workspace's copy on another machine. Only a removal that is asked to discard them may skip this question.
 */
#pragma once

#include "store/store.h"

/* False unless the sandbox has a :cow workspace. `out` holds PATH_MAX bytes. */
bool unsaved_work_find_cow_workspace(const struct item *sandbox, char *out);
/* Where a stopped sandbox has what it wrote: a descriptor of its own disk or its folder, or a negative errno. */
int unsaved_work_open_data(int folder_fd, struct error *error);

/* The two checks below return 0 if no work would be lost, -EBUSY with how to keep the work, or another failure. */

/* The first checks only a :cow workspace. The second also checks for changes that are on another machine. */
int unsaved_work_check_changes(const struct store *store, const struct item *sandbox, int folder_fd, int data_fd,
                               struct error *error);
int unsaved_work_check_stopped(const struct store *store, const struct item *sandbox, int folder_fd,
                               struct error *error);
