/* The modules that a guest needs. A package has no modules.dep, so each module is asked what it depends on. */
#pragma once

#include "backend/vm/helper/kernel.h"

/* Fills the kernel's `needed`. */
int modules_resolve(struct kernel *kernel, struct error *error);
/* Appends the module, decompressed. */
int modules_read(const char *path, struct buf *out, struct error *error);
