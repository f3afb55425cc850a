#include "backend/vm/options.h"

int vm_of_spec(const struct spec *spec, struct vm *out, struct error *error)
{
    const struct spec_limits *limits = &spec->limits;
    uint64_t memory_mib = limits->memory_bytes ? limits->memory_bytes / MIB : VM_DEFAULT_MIB;

    if (memory_mib < VM_MIN_MIB || memory_mib > VM_MAX_MIB)
        return error_refuse(error, "a VM's --memory holds its kernel too; give it from %dm to %dg", VM_MIN_MIB,
                            VM_MAX_MIB / 1024);
    if (limits->millicpus % 1000 || limits->millicpus / 1000 > VM_MAX_CPUS)
        return error_refuse(error, "a VM has whole CPUs; give --cpus a number from 1 to %d", VM_MAX_CPUS);
    if (limits->pids)
        return error_refuse(error, "--pids cannot be enforced in a VM, whose kernel is the guest's; leave it out, as "
                                   "--memory contains a fork bomb there");
    *out = (struct vm){ span_is(span_of(spec_get(spec, OPTION_VM_ACCEL)), "tcg"), (unsigned)memory_mib,
                        (unsigned)MAX(limits->millicpus / 1000, 1) };
    return 0;
}
