/*
 * Templates: VMs that were booted once and saved, one for each size. Each is a folder that never changes, found through
 * a link that names its size. A template is a cache, and holds nothing of any sandbox.
 */
#pragma once

#include "spec/spec.h"

#define VM_DEFAULT_MIB 1024

/* The size of a VM, which chooses its template. */
struct vm {
    bool is_emulated; /* by TCG */
    unsigned memory_mib, cpus;
};

/* Refuses a size that no VM has. */
int vm_of_spec(const struct spec *spec, struct vm *out, struct error *error);

static inline const char *vm_accelerator(const struct vm *vm)
{
    return vm->is_emulated ? "tcg" : "kvm";
}

#define TEMPLATES_FOLDER "vm"
/* In TEMPLATES_FOLDER. */
#define TEMPLATES_KERNEL_CHOICE "kernel"  /* a link, from 'vm setup --kernel' */
#define TEMPLATES_KVM_VERDICT "kvm-fails" /* the host's boot id, when a boot ran out of time */
/* In a template. */
#define TEMPLATE_MEMORY "memory"
#define TEMPLATE_DEVICES "devices"

#define TEMPLATE_QEMU_PATHS "/usr/local/bin/qemu-system-x86_64 /usr/bin/qemu-system-x86_64"

struct template
{
    char folder[PATH_MAX];
    struct strv paths;  /* of the parts: the host's files on which the template rests */
    struct strv places; /* each part's path in QEMU's jail; empty for a part that only went into the template */
    int hold_fd;        /* the folder, with a shared lock against its removal */
};

#define TEMPLATE_INIT \
    { \
        .hold_fd = -1 \
    }

#define AUTO_TEMPLATE AUTO(template_free)

void template_free(struct template *template);
/* A failure sticks, and template_write() reports it. */
void template_add_part(struct template *template, const char *path, const char *place);
/* The name of the link to the template for that size of VM. `out` holds NAME_MAX bytes. */
void template_name(const struct vm *vm, char *out);
/* Records the template's parts as they are now, and this host. Call this before the parts are used, so that a change
 * during the boot makes the template stale. */
int template_write(const struct template *template, const struct vm *vm, struct error *error);
/* -ESTALE if there is no template, or if a part has changed. */
int template_find(const struct spec *spec, const struct vm *vm, struct template *out, struct error *error);

/* Searches TEMPLATE_QEMU_PATHS and not PATH, where a guest may have put a program. `out` holds PATH_MAX bytes. */
int template_find_qemu(char *out, struct error *error);
/* Refuses KVM if its device cannot be opened; with `trusts_past`, also if the CPU or an earlier boot rules it out. */
int template_check_kvm(const struct spec *spec, bool trusts_past, struct error *error);
/* Records that a boot under KVM ran out of time, and returns the refusal. */
int template_condemn_kvm(int folder_fd, struct error *error);
