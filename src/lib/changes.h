/* What the rest of the library asks about a named sandbox's changes. */
#pragma once

#include "lib/internal.h"

/* As store/work.h, or 1 if it has none but runs, and may yet get some. The caller has its LOCK_CHANGING. */
int changes_check_work(const struct hushbox_sandbox *sandbox, struct error *error);
