/* Divides a jail's view between the host and a VM. */
#pragma once

#include "backend/jail/plan.h"

/* Refuses what 9p cannot share. */
int layout_check(const struct view *view, struct error *error);
/*
 * Writes the steps of backend/vm/boot_layout.h, and leaves in the view only what the host is to provide. The VM has its
 * own /dev, /proc, /sys and scratch folders. The host's become empty and read-only, as files in them would escape the
 * VM's --memory.
 */
int layout_divide(struct plan *plan, struct buf *steps, struct error *error);
