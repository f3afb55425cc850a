/* What the server gives up before it serves a guest. */
#pragma once

#include "base/strv.h"
#include "workspace/view/view.h"

/* Begins a Landlock rule set with the shares, the record and `readable`. `*out` is -1 if the kernel has none that fits.
 */
int confine_list_files(const struct view *view, const struct strv *readable, int record_fd, int *out,
                       struct error *error);
/*
 * Joins the guest's user namespace, unless `namespace_fd` is negative, and keeps only the capabilities over files: the
 * kernel has checked the guest's permissions, and the server must search and save files whatever their modes. In the
 * namespace, those reach no file but the caller's. Then enforces the rule set, with the mount added.
 */
int confine_rights(int namespace_fd, int ruleset_fd, int mount_fd, struct error *error);
/* For each thread: allows only calls on files, so no program, process or socket can be made. */
int confine_calls(void);
