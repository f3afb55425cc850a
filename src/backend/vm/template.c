#include "backend/vm/template.h"

#include "base/fd.h"
#include "base/process.h"
#include "base/wire.h"
#include "store/state.h"

#include <stdio.h>
#include <sys/file.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#define VM_MIN_MIB 128
#define VM_MAX_MIB (1024 * 1024)
#define VM_MAX_CPUS 128
#define PARTS_FILE "parts"
#define PARTS_MAX_BYTES MIB
#define HOLD_MAX_TRIES 2
#define BOOT_ID "/proc/sys/kernel/random/boot_id"
#define KVM_CURE "add --vm-accel tcg to emulate the machine, which is slower and no hardware boundary"

struct processor {
    unsigned model, features, amd_features;
};

static struct processor identify_processor(void)
{
    struct processor out = { 0 };
#ifdef __x86_64__
    unsigned unused;

    __get_cpuid(1, &out.model, &unused, &out.features, &unused);
    __get_cpuid(0x80000001, &unused, &unused, &out.amd_features, &unused);
#endif
    return out;
}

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

void template_free(struct template *template)
{
    strv_free(&template->paths);
    strv_free(&template->places);
    fd_close(&template->hold_fd);
}

void template_add_part(struct template *template, const char *path, const char *place)
{
    strv_add(&template->paths, span_of(path));
    strv_add(&template->places, span_of(place));
}

void template_name(const struct vm *vm, char *out)
{
    snprintf(out, NAME_MAX, "%s-%um-%ucpu", vm_accelerator(vm), vm->memory_mib, vm->cpus);
}

static void put_stamp(struct buf *out, const char *path)
{
    struct stat status = { 0 };

    stat(path, &status);
    wire_put_u64(out, status.st_ino);
    wire_put_u64(out, (uint64_t)status.st_size);
    wire_put_u64(out, (uint64_t)status.st_mtim.tv_sec * 1000000000 + (uint64_t)status.st_mtim.tv_nsec);
}

/* Writes the names of the parts, and then all that must not change. A saved processor can be restored only on the same
 * model, and what KVM offers can change with the host's kernel, its options and the microcode. */
static int describe(const struct template *template, const struct vm *vm, struct buf *out)
{
    AUTO_BUF struct buf boot = { 0 };
    char agent[PATH_MAX] = "";

    if (template->paths.failed || template->places.failed)
        return -ENOMEM;
    wire_put_u32(out, (uint32_t) template->paths.count);
    for (size_t i = 0; i < template->paths.count; i++) {
        wire_put_blob(out, span_of(template->paths.items[i]));
        wire_put_blob(out, span_of(template->places.items[i]));
    }
    for (size_t i = 0; i < template->paths.count; i++)
        put_stamp(out, template->paths.items[i]);
    process_find_helper("hushbox-agent", agent, NULL);
    put_stamp(out, agent);
    if (!vm->is_emulated)
        file_read(AT_FDCWD, BOOT_ID, &boot, KIB);
    buf_printf(out, HUSHBOX_VERSION " %x %s", identify_processor().model, buf_string(&boot));
    return buf_status(out);
}

int template_write(const struct template *template, const struct vm *vm, struct error *error)
{
    AUTO_CLOSE int folder_fd = open(template->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_BUF struct buf description = { 0 };
    int r = folder_fd < 0 ? -errno : describe(template, vm, &description);

    if (r == -ENOMEM)
        return error_memory(error);
    if (r < 0 || (r = file_replace(folder_fd, PARTS_FILE, buf_span(&description), 0600)) < 0)
        return error_set(error, r, "record the template in %s", template->folder);
    return 0;
}

/* Locks the folder that `link` names. Until it is locked, the link may change and the folder be removed, so retry. */
static bool hold(const char *link, struct template *template)
{
    for (int i = 0; i < HOLD_MAX_TRIES && realpath(link, template->folder); i++) {
        template->hold_fd = open(template->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (flock(template->hold_fd, LOCK_SH) == 0 && path_exists_in(template->folder, PARTS_FILE))
            return true;
        fd_close(&template->hold_fd);
    }
    return false;
}

static bool read_fresh(const struct vm *vm, struct template *template)
{
    AUTO_BUF struct buf recorded = { 0 };
    AUTO_BUF struct buf now = { 0 };
    char path[PATH_MAX];

    if (!path_join(path, template->folder, SPAN(PARTS_FILE)) ||
        file_read(AT_FDCWD, path, &recorded, PARTS_MAX_BYTES) < 0)
        return false;

    struct reader reader = reader_of(buf_span(&recorded));
    for (uint32_t count = wire_get_u32(&reader); count && !reader.failed; count--) {
        strv_add(&template->paths, wire_get_blob(&reader));
        strv_add(&template->places, wire_get_blob(&reader));
    }
    return !reader.failed && describe(template, vm, &now) == 0 && span_equal(buf_span(&now), buf_span(&recorded));
}

int template_find(const struct spec *spec, const struct vm *vm, struct template *out, struct error *error)
{
    char name[NAME_MAX], link[PATH_MAX];
    int r = state_folder(spec, TEMPLATES_FOLDER, false, link, error);

    template_name(vm, name);
    if (r == 0 && !(path_join(link, link, span_of(name)) && hold(link, out) && read_fresh(vm, out)))
        return error_report(error, -ESTALE, "the VM's template has just changed; try again");
    return r;
}

int template_find_qemu(char *out, struct error *error)
{
#ifndef __x86_64__
    return error_refuse(error, "the VM backend runs only on x86-64; use the jail");
#endif
    for (struct span rest = SPAN(TEMPLATE_QEMU_PATHS); rest.len;)
        if (span_copy(span_next(&rest, ' '), out, PATH_MAX) && access(out, X_OK) == 0)
            return 0;
    return error_refuse(error, "QEMU is not installed; install the package qemu-system-x86");
}

static int refuse_slow_kvm(struct error *error)
{
    return error_refuse(error, "KVM does not work here: a guest did not boot in time; " KVM_CURE);
}

int template_check_kvm(const struct spec *spec, bool trusts_past, struct error *error)
{
    const unsigned vmx = 1U << 5, svm = 1U << 2;
    struct processor processor = identify_processor();
    AUTO_CLOSE int fd = open("/dev/kvm", O_RDWR | O_CLOEXEC);
    AUTO_BUF struct buf verdict = { 0 };
    AUTO_BUF struct buf boot = { 0 };
    char path[PATH_MAX];

    if (fd < 0)
        return error_set(error, -errno, "use KVM through /dev/kvm; %s, or " KVM_CURE,
                         errno == EACCES ? "join the group kvm" : "turn on virtualisation");
    if (!trusts_past)
        return 0;
    if (!(processor.features & vmx) && !(processor.amd_features & svm))
        return error_refuse(error, "KVM does not work here: the processor offers no virtualisation; " KVM_CURE);
    if (state_folder(spec, TEMPLATES_FOLDER "/" TEMPLATES_KVM_VERDICT, false, path, NULL) == 0 &&
        file_read(AT_FDCWD, path, &verdict, KIB) == 0 && file_read(AT_FDCWD, BOOT_ID, &boot, KIB) == 0 &&
        span_equal(buf_span(&verdict), buf_span(&boot)))
        return refuse_slow_kvm(error);
    return 0;
}

int template_condemn_kvm(int folder_fd, struct error *error)
{
    AUTO_BUF struct buf boot = { 0 };

    if (file_read(AT_FDCWD, BOOT_ID, &boot, KIB) == 0)
        file_replace(folder_fd, TEMPLATES_KVM_VERDICT, buf_span(&boot), 0600);
    return refuse_slow_kvm(error);
}
