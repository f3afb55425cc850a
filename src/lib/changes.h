/* What the rest of the library asks about a named sandbox's changes. */
#pragma once

#include "lib/internal.h"

/* As store/work.h, or 1 if it has none but runs, and may yet get some. The caller has its LOCK_CHANGING. */
int changes_check_work(const struct hushbox_sandbox *sandbox, struct error *error);

/* Stops its processes until `pause` is freed. A failure is only a warning. */
void changes_pause_guest(struct hushbox_sandbox *sandbox, struct builtin *pause);
/* Makes `out` a snapshot of its files that is not in the store. `holds` gets what keeps the layers there. */
int changes_capture(struct hushbox_sandbox *sandbox, struct item *out, struct fds *holds, struct error *error);
