/* The tree of a VM's guest. */
#pragma once

#include "backend/vm/boot_layout.h"
#include "base/error.h"

/* Where the parts of a guest's tree wait in the initramfs. */
#define VM_FILES "/files"

/* Carries out a layout's steps, and enters the tree. */
int vm_build_tree(const struct boot_layout *layout, struct error *error);
