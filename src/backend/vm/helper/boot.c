#include "backend/vm/helper/boot.h"

#include "backend/vm/boot_layout.h"
#include "backend/vm/helper/initramfs.h"
#include "backend/vm/layout.h"
#include "backend/vm/qemu.h"
#include "base/clock.h"
#include "base/fd.h"

#include <poll.h>

/* A KVM that works needs a second or two. A KVM that only opens never finishes the boot. */
#define KVM_MAX_MS 10000
/* The kernel writes a table of all its memory, here to a file, and starts its processors one by one. */
#define KVM_MS_PER_GIB 500
#define KVM_MS_PER_CPU 100
#define TCG_MAX_MS 180000
#define TSC_SAMPLE_MS 50
#define INITRAMFS "initramfs"

static uint64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC_RAW, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

struct clock_reading {
    uint64_t ns, ticks;
};

/* The tightest of several readings, as we may be preempted between the two clocks. */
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

/* Root's QEMU runs under other ids. The folder keeps everyone else out. */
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
    struct pollfd waits[] = { { guest->channel_fd, POLLIN, 0 }, { PROCESS_CONTROL_FD, POLLRDHUP, 0 } };
    bool is_emulated = maker->vm.is_emulated;
    unsigned kvm_ms =
        KVM_MAX_MS + (maker->vm.memory_mib - 1) / 1024 * KVM_MS_PER_GIB + (maker->vm.cpus - 1) * KVM_MS_PER_CPU;
    int count = poll(waits, COUNT(waits), is_emulated ? TCG_MAX_MS : (int)kvm_ms);
    char byte = 0;

    if (count < 0 || waits[1].revents)
        return error_set(error, -ECANCELED, "boot the kernel");
    if (count == 0)
        return is_emulated ? error_set(error, -ETIMEDOUT, "boot the kernel; name another with --kernel")
                           : template_condemn_kvm(maker->folder_fd, error);
    if (read(guest->channel_fd, &byte, 1) == 1 && byte == LAYOUT_READY)
        return 0;
    if (!qemu_read_complaint(guest, error))
        error_format(error, 0, "the VM ended without a word; give it more --memory, and check the free space");
    return is_emulated ? -EIO : error_wrap(error, -EIO, "no boot under KVM (--vm-accel tcg needs none)");
}

static int run(const struct maker *maker, const struct qemu_boot *boot, struct buf *devices, struct error *error)
{
    AUTO_BUF struct buf steps = { 0 };
    struct guest guest;
    int r;

    guest_init(&guest, maker->spec);
    if ((r = qemu_plan(&guest, false, error)) == 0 &&
        (r = layout_divide(&((struct jail *)guest.state)->plan, &steps, error)) == 0 &&
        (r = qemu_start(&guest, &maker->vm, &maker->template, boot, error)) == 0 &&
        (r = await_ready(maker, &guest, error)) == 0)
        r = qemu_save(&guest, devices, error);
    guest_destroy(&guest, &vm_keeper);
    guest_free(&guest);
    return r;
}

int boot_and_save(struct maker *maker, const struct kernel *kernel, struct error *error)
{
    AUTO_CLOSE int folder_fd = open(maker->template.folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_BUF struct buf devices = { 0 };
    char initramfs[PATH_MAX];
    struct qemu_boot boot = { kernel->image, initramfs, measure_tsc_khz() };
    int r = path_join(initramfs, maker->template.folder, SPAN(INITRAMFS)) ? 0 : -ENAMETOOLONG;

    if (r < 0 || (r = make_open_file(folder_fd, TEMPLATE_MEMORY, (uint64_t)maker->vm.memory_mib * MIB)) < 0 ||
        (r = make_open_file(folder_fd, INITRAMFS, 0)) < 0)
        return error_set(error, r, "write in %s", maker->template.folder);
    if ((r = initramfs_write(initramfs, kernel, error)) < 0 || (r = run(maker, &boot, &devices, error)) < 0)
        return r;
    unlinkat(folder_fd, INITRAMFS, 0);
    if ((r = file_replace(folder_fd, TEMPLATE_DEVICES, buf_span(&devices), 0444)) < 0 ||
        (r = seal_file(folder_fd, TEMPLATE_MEMORY)) < 0 || (r = seal_file(folder_fd, TEMPLATE_DEVICES)) < 0)
        return error_set(error, r, "save the template in %s", maker->template.folder);
    return 0;
}
