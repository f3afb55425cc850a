/*
 * Moves the state of a VM's devices out of QEMU and into it, over a fresh QMP monitor. The memory stays in its
 * file. The state goes through a socket, since QEMU 11 takes no plain file as "fd:", and QEMU 7 has no "file:".
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#define MIGRATION_MAX_BYTES (64 * MIB)

/* migration_save() and migration_load() return -EPIPE, with no message, if QEMU has ended. */
int migration_save(int monitor_fd, struct buf *state, struct error *error);
/* Returns once the VM runs. */
int migration_load(int monitor_fd, struct span state, struct error *error);
