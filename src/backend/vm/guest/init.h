/* The agent as the init of a virtual machine. */
#pragma once

#include "agent/agent.h"
#include "base/error.h"

/* Where the parts of a guest's tree wait in the initramfs. */
#define VM_FILES "/files"

/* Boots, waits to be saved and restored, and becomes a sandbox. */
int machine_start(struct agent_place *place, struct error *error);

/* machine_tree.c: carries out a layout's steps, and enters the tree. */
int vm_build_tree(struct reader *steps, uid_t uid, gid_t gid, bool has_root, struct error *error);
