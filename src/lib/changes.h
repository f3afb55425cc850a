/* What a named sandbox has written: saving it as a snapshot, and reviewing and applying a :cow workspace's changes. */
#pragma once

#include "lib/builtin.h"

/* Under LOCK_CHANGING: refuses as store/unsaved_work.h does. 1 if the sandbox has no changes, but runs and may make
 * some. */
int changes_check_work(const struct hushbox_sandbox *sandbox, struct error *error);

/* Stops the guest's processes until `pause` is freed. A failure is only a warning. */
void changes_pause_guest(struct hushbox_sandbox *sandbox, struct builtin *pause);
/* Makes `out` a snapshot of the sandbox's files that is not in the store. `holds` gets what keeps the layers there. */
int changes_capture(struct hushbox_sandbox *sandbox, struct item *out, struct fds *holds, struct error *error);
