/* The initramfs of a template's boot: the agent, and the kernel's modules. */
#pragma once

#include "backend/vm/helper/kernel.h"

int initramfs_write(const char *path, const struct kernel *kernel, struct error *error);
