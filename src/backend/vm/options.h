/* The VM that a spec asks for. */
#pragma once

#include "spec/spec.h"

#define VM_DEFAULT_MIB 1024
#define VM_MIN_MIB 128
#define VM_MAX_MIB (1024 * 1024)
#define VM_MAX_CPUS 128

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
