/* Runs QEMU in a jail, to boot a template or to restore one. QEMU shares the guest's layout with the VM over 9p. */
#pragma once

#include "backend/jail/keeper.h"
#include "backend/vm/template.h"

/* Paths in QEMU's jail. */
#define QEMU_PROGRAM "/qemu"
#define QEMU_LIBRARIES "/libraries"
#define QEMU_FIRMWARE "/firmware"
#define QEMU_KVM "/dev/kvm"

/* A guest's `state`. */
struct qemu {
    struct jail jail;
    int monitor_fd;
    int console_fd;   /* QEMU's complaints, and the kernel's */
    struct buf steps; /* for the layout, from qemu_start() */
};

struct qemu_boot {
    const char *kernel, *initramfs;
    unsigned tsc_khz;
};

int qemu_plan(struct guest *guest, bool for_real, struct error *error);
/* Gives the guest its channel. With a NULL `boot`, restores the template, and returns once the VM runs. */
int qemu_start(struct guest *guest, const struct vm *vm, const struct template *template, const struct qemu_boot *boot,
               struct error *error);
/* Saves the devices of a VM that was booted, which then stays paused. */
int qemu_save(struct guest *guest, struct buf *state, struct error *error);
/* Why the VM has ended, if the console says. */
bool qemu_read_complaint(struct guest *guest, struct error *why);
void qemu_destroy(struct guest *guest);
