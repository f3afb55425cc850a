/* hushbox-vm: makes the templates of backend/vm/template.h, one at a time. It is given nothing of any sandbox. */
#include "backend/vm/boot_layout.h"
#include "backend/vm/helper/kernel.h"
#include "backend/vm/protocol.h"
#include "backend/vm/qemu.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/tree.h"
#include "proto/helper.h"
#include "store/state.h"

#include <poll.h>
#include <stdio.h>
#include <sys/file.h>

/* A working KVM boots in a second or two. A broken KVM, whose device still opens, never finishes the boot. */
#define KVM_MAX_MS 10000
/* More time for a larger VM: the kernel writes a table of all its memory, here to a file, and starts each CPU. */
#define KVM_MS_PER_GIB 500
#define KVM_MS_PER_CPU 100
#define TCG_MAX_MS 180000
#define TSC_SAMPLE_MS 50
#define INITRAMFS "initramfs"

#define MAX_TEMPLATES 8
#define TEMPLATE_PREFIX "saved-"
#define LOCK_RETRY_MS 50

static const char firmware[] = "bios-microvm.bin linuxboot_dma.bin pvh.bin kvmvapic.bin";
static const char module_folders[] = "lib/x86_64-linux-gnu/qemu lib64/qemu lib/qemu";

static int add_in(struct maker *maker, const char *path, const char *folder, struct span name, struct error *error)
{
    char place[PATH_MAX];

    if (!path_join(place, folder, name))
        return error_set(error, -ENAMETOOLONG, "use %s", path);
    template_add_part(&maker->template, path, place);
    return 0;
}

/* Adds the file `name` from the first of the folders that has it, if any does. */
static int add_found(struct maker *maker, const char *base, struct span folders, char separator, struct span name,
                     const char *place, struct error *error)
{
    char path[PATH_MAX];

    while (folders.len)
        if (path_join(path, base, span_next(&folders, separator)) && path_join(path, path, name) &&
            access(path, R_OK) == 0)
            return add_in(maker, path, place, name, error);
    return 0;
}

/* The loader lists the libraries as "NAME => PATH (ADDRESS)", and itself as "PATH (ADDRESS)". */
static int add_libraries(struct maker *maker, const char *qemu, struct error *error)
{
    AUTO_STRV struct strv variables = { 0 };
    AUTO_BUF struct buf list = { 0 };
    char path[PATH_MAX];
    int r = strv_add(&variables, SPAN("LD_TRACE_LOADED_OBJECTS=1"));

    if (r < 0 || (r = maker_run_program(maker, (const char *[]){ qemu, NULL }, &variables, NULL, &list, error)) < 0)
        return error_wrap(error, r, "cannot list QEMU's libraries");
    for (struct span lines = buf_span(&list); lines.len && r == 0;) {
        struct span rest = span_trim(span_next(&lines, '\n')), name = span_next(&rest, ' ');

        if (span_eat(&rest, "=> /") && path_join(path, "/", span_until(rest, " ")))
            r = add_in(maker, path, span_starts(name, "/") ? "/" : QEMU_LIBRARIES, name, error);
        else if (span_starts(name, "/") && span_copy(name, path, sizeof(path)))
            r = add_in(maker, path, "/", name, error);
    }
    return r;
}

static int add_firmware(struct maker *maker, const char *qemu, struct error *error)
{
    AUTO_BUF struct buf folders = { 0 };
    int r = maker_run_program(maker, (const char *[]){ qemu, "-L", "help", NULL }, maker->apt_variables, NULL, &folders,
                              error);

    for (struct span names = span_of(firmware); names.len && r == 0;)
        r = add_found(maker, "/", buf_span(&folders), '\n', span_next(&names, ' '), QEMU_FIRMWARE, error);
    return r;
}

/* Root's QEMU runs under ids that may open nothing, so it gets a node of its own, in a folder that is root's alone. */
static int add_kvm(struct maker *maker, struct error *error)
{
    char path[PATH_MAX] = QEMU_KVM;
    struct stat device;

    if (geteuid() == 0 && (stat(QEMU_KVM, &device) < 0 || !path_join(path, maker->template.folder, SPAN("kvm")) ||
                           mknod(path, S_IFCHR, device.st_rdev) < 0 || chmod(path, 0666) < 0))
        return error_set(error, -errno, "make a KVM device for QEMU; run hushbox as a user in the group kvm");
    template_add_part(&maker->template, path, QEMU_KVM);
    return 0;
}

/* Adds QEMU, its libraries and its firmware to the template. QEMU's jail has no other files. */
static int add_qemu(struct maker *maker, struct error *error)
{
    char qemu[PATH_MAX], path[PATH_MAX];
    int r = template_find_qemu(qemu, error);

    /* Every candidate path is recorded, so that a QEMU installed at an earlier one makes the template stale. */
    for (struct span rest = SPAN(TEMPLATE_QEMU_PATHS); rest.len && r == 0;)
        if (span_copy(span_next(&rest, ' '), path, sizeof(path)))
            template_add_part(&maker->template, path, strcmp(path, qemu) == 0 ? QEMU_PROGRAM : "");
    if (r < 0 || (r = add_libraries(maker, qemu, error)) < 0 || (r = add_firmware(maker, qemu, error)) < 0)
        return r;
    if (!maker->vm.is_emulated)
        return add_kvm(maker, error);
    path_up(qemu);
    path_up(qemu);
    return add_found(maker, qemu, span_of(module_folders), ' ', SPAN("accel-tcg-x86_64.so"), QEMU_LIBRARIES, error);
}

static uint64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC_RAW, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

struct clock_reading {
    uint64_t ns, ticks;
};

/* Reads both clocks together. Takes the quickest of several tries, as this process may be preempted in between. */
static struct clock_reading read_clocks(void)
{
    struct clock_reading best = { 0 };
    uint64_t best_ns = UINT64_MAX;

    for (int i = 0; i < 10; i++) {
        struct clock_reading reading = { now_ns() };
#ifdef __x86_64__
        reading.ticks = __builtin_ia32_rdtsc();
#endif
        uint64_t taken_ns = now_ns() - reading.ns;

        best = taken_ns < best_ns ? reading : best;
        best_ns = MIN(best_ns, taken_ns);
    }
    return best;
}

static unsigned measure_tsc_khz(void)
{
    struct clock_reading first = read_clocks();

    poll(NULL, 0, TSC_SAMPLE_MS);

    struct clock_reading last = read_clocks();
    return (unsigned)((last.ticks - first.ticks) * 1000000 / MAX(last.ns - first.ns, 1));
}

/* The file is open to all, as root's QEMU runs under other ids. The private folder keeps everyone else out. */
static int make_open_file(int folder_fd, const char *name, uint64_t bytes)
{
    AUTO_CLOSE int fd = openat(folder_fd, name, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

    return fd < 0 || fchmod(fd, 0666) < 0 || ftruncate(fd, (off_t)bytes) < 0 ? -errno : 0;
}

static int seal_file(int folder_fd, const char *name)
{
    AUTO_CLOSE int fd = openat(folder_fd, name, O_RDONLY | O_CLOEXEC);

    return fd < 0 || fchmod(fd, 0444) < 0 || fsync(fd) < 0 ? -errno : 0;
}

static int await_ready(const struct maker *maker, struct guest *guest, struct error *error)
{
    bool is_emulated = maker->vm.is_emulated;
    unsigned kvm_ms =
        KVM_MAX_MS + (maker->vm.memory_mib - 1) / 1024 * KVM_MS_PER_GIB + (maker->vm.cpus - 1) * KVM_MS_PER_CPU;
    int r =
        fd_await(guest->channel_fd, POLLIN, PROCESS_CONTROL_FD, clock_now_ms() + (is_emulated ? TCG_MAX_MS : kvm_ms));
    char byte = 0;

    if (r < 0 && r != -ETIMEDOUT)
        return error_set(error, -ECANCELED, "boot the kernel");
    if (r == -ETIMEDOUT)
        return is_emulated ? error_set(error, -ETIMEDOUT, "boot the kernel; name another with --kernel")
                           : template_condemn_kvm(maker->folder_fd, error);
    if (read(guest->channel_fd, &byte, 1) == 1 && byte == LAYOUT_READY)
        return 0;
    if (!qemu_read_complaint(guest, error))
        error_format(error, 0, "the VM ended without a word; give it more --memory, and check the free space");
    return is_emulated ? -EIO : error_wrap(error, -EIO, "no boot under KVM (--vm-accel tcg needs none)");
}

static int run_qemu(const struct maker *maker, const struct qemu_boot *boot, struct buf *devices, struct error *error)
{
    /* The caller's variables would add folders of PATH, and so a file view, which a boot has no use for. */
    const struct spec bare = { .limits = maker->spec->limits };
    struct guest guest;
    int r;

    guest_init(&guest, &bare);
    if ((r = qemu_plan(&guest, false, error)) == 0 &&
        (r = qemu_start(&guest, &maker->vm, &maker->template, boot, error)) == 0 &&
        (r = await_ready(maker, &guest, error)) == 0)
        r = qemu_save(&guest, devices, error);
    guest_destroy(&guest, &vm_keeper);
    guest_free(&guest);
    return r;
}

/* Fills the template's folder by one boot, in the same jail as every later start. */
static int boot_and_save(struct maker *maker, const struct kernel *kernel, struct error *error)
{
    AUTO_CLOSE int folder_fd = open(maker->template.folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_BUF struct buf devices = { 0 };
    char initramfs[PATH_MAX];
    struct qemu_boot boot = { kernel->image, initramfs, measure_tsc_khz() };
    int r = path_join(initramfs, maker->template.folder, SPAN(INITRAMFS)) ? 0 : -ENAMETOOLONG;

    if (r < 0 || (r = make_open_file(folder_fd, TEMPLATE_MEMORY, (uint64_t)maker->vm.memory_mib * MIB)) < 0 ||
        (r = make_open_file(folder_fd, INITRAMFS, 0)) < 0)
        return error_set(error, r, "write in %s", maker->template.folder);
    if ((r = kernel_write_initramfs(initramfs, kernel, error)) < 0 || (r = run_qemu(maker, &boot, &devices, error)) < 0)
        return r;
    unlinkat(folder_fd, INITRAMFS, 0);
    if ((r = file_replace(folder_fd, TEMPLATE_DEVICES, buf_span(&devices), 0444)) < 0 ||
        (r = seal_file(folder_fd, TEMPLATE_MEMORY)) < 0 || (r = seal_file(folder_fd, TEMPLATE_DEVICES)) < 0)
        return error_set(error, r, "save the template in %s", maker->template.folder);
    return 0;
}

static void maker_free(struct maker *maker)
{
    template_free(&maker->template);
    fd_close(&maker->folder_fd);
}

static int lock_folder(struct maker *maker, struct error *error)
{
    char path[PATH_MAX];
    int r = state_folder(maker->spec, TEMPLATES_FOLDER, true, path, error);

    if (r < 0)
        return r;
    if (!realpath(path, maker->folder) || (maker->folder_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return error_set(error, -errno, "open %s", path);
    for (bool has_told = false; flock(maker->folder_fd, LOCK_EX | LOCK_NB) < 0; has_told = true) {
        if (errno != EWOULDBLOCK || helper_is_abandoned())
            return error_set(error, -errno, "lock %s", path);
        if (!has_told)
            helper_tell(VM_NOTICE, "waiting for another VM set-up");
        poll(NULL, 0, LOCK_RETRY_MS);
    }
    return 0;
}

static void remove_unless_held(int folder_fd, const char *name)
{
    AUTO_CLOSE int fd = tree_open_folder(folder_fd, name);

    if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) == 0)
        tree_remove(folder_fd, name);
}

/* Drops the oldest link past the limit, and then each folder that no link names. Running VMs keep their files open. */
static void remove_old_templates(int folder_fd)
{
    AUTO_STRV struct strv names = { 0 };
    AUTO_STRV struct strv linked = { 0 };
    size_t oldest = 0;
    time_t oldest_time = 0;
    char target[NAME_MAX];
    struct stat status;

    tree_list(folder_fd, &names);
    for (size_t i = 0; i < names.count; i++) {
        ssize_t len = readlinkat(folder_fd, names.items[i], target, sizeof(target));

        if (len <= 0 || !span_starts(span_make(target, (size_t)len), TEMPLATE_PREFIX) ||
            fstatat(folder_fd, names.items[i], &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        strv_add(&linked, span_make(target, (size_t)len));
        if (linked.count == 1 || status.st_mtime < oldest_time) {
            oldest = i;
            oldest_time = status.st_mtime;
        }
    }
    if (linked.count > MAX_TEMPLATES && unlinkat(folder_fd, names.items[oldest], 0) == 0) {
        remove_old_templates(folder_fd);
        return;
    }
    for (size_t i = 0; i < names.count && !linked.failed; i++)
        if (span_starts(span_of(names.items[i]), TEMPLATE_PREFIX) && !strv_has(&linked, names.items[i]))
            remove_unless_held(folder_fd, names.items[i]);
}

static int publish(const struct maker *maker, struct error *error)
{
    static const char draft[] = TEMPLATE_PREFIX "link";
    char name[NAME_MAX];

    template_name(&maker->vm, name);
    unlinkat(maker->folder_fd, draft, 0);
    if (symlinkat(path_base(maker->template.folder), maker->folder_fd, draft) < 0 ||
        renameat(maker->folder_fd, draft, maker->folder_fd, name) < 0)
        return error_set(error, -errno, "write in %s", maker->folder);
    if (!maker->vm.is_emulated)
        unlinkat(maker->folder_fd, TEMPLATES_KVM_VERDICT, 0);
    return 0;
}

static int make_template(struct maker *maker, const char *named_kernel, struct error *error)
{
    AUTO(kernel_free) struct kernel kernel = { 0 };
    const struct vm *vm = &maker->vm;
    int r;

    if (!path_join(maker->template.folder, maker->folder, SPAN(TEMPLATE_PREFIX "XXXXXX")) ||
        !mkdtemp(maker->template.folder))
        return error_set(error, -errno, "write in %s", maker->folder);
    if ((r = add_qemu(maker, error)) < 0 || (r = kernel_choose(maker, named_kernel, &kernel, error)) < 0)
        return r;
    helper_tell(VM_NOTICE, "booting %s once under %s, with %u MiB and %u CPU%s", path_base(kernel.image),
                vm_accelerator(vm), vm->memory_mib, vm->cpus, vm->cpus == 1 ? "" : "s");
    if ((r = template_write(&maker->template, vm, error)) < 0 || (r = boot_and_save(maker, &kernel, error)) < 0 ||
        (r = publish(maker, error)) < 0)
        return r;
    helper_tell(VM_NOTICE, "saved the template%s",
                vm->is_emulated && maker->is_asked_for ? "; use it with --backend vm --vm-accel tcg" : "");
    return 0;
}

static bool has_template(const struct maker *maker)
{
    AUTO_TEMPLATE struct template template = TEMPLATE_INIT;

    return template_find(maker->spec, &maker->vm, &template, NULL) == 0;
}

static int serve(struct message *request, struct reader *body, struct error *error)
{
    AUTO(vm_request_free) struct vm_request asked = { 0 };
    AUTO(maker_free)
    struct maker maker = { &asked.spec, .apt_variables = &asked.apt_variables,
                           .is_asked_for = request->type == VM_SETUP, .folder_fd = -1, .template = TEMPLATE_INIT };
    char qemu[PATH_MAX];
    int r;

    if ((r = vm_get_request(body, &asked, error)) < 0 || (r = vm_of_spec(maker.spec, &maker.vm, error)) < 0 ||
        (r = template_find_qemu(qemu, error)) < 0 || (r = lock_folder(&maker, error)) < 0 ||
        (!maker.vm.is_emulated && (r = template_check_kvm(maker.spec, !maker.is_asked_for, error)) < 0))
        return r;
    /* Another hushbox-vm may have made the template while this one waited for the lock. */
    if (maker.is_asked_for || !has_template(&maker))
        r = make_template(&maker, asked.kernel, error);
    remove_old_templates(maker.folder_fd);
    return r < 0 ? r : message_send(PROCESS_CONTROL_FD, VM_DONE, SPAN(""), NULL, 0);
}

int main(void)
{
    return helper_main(serve);
}
