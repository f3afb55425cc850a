#include "backend/vm/qemu.h"

#include "backend/vm/boot_layout.h"
#include "backend/vm/migration.h"
#include "base/fd.h"

#define CONSOLE_MAX_BYTES (64 * KIB)
#define COMPLAINT_MAX_BYTES 300
/* QEMU's own memory: translated code takes 256 MiB, the stacks of 9p's requests 256, and its threads' stacks 128. */
#define OWN_MIB 1024
#define STACK_MIB 2

/* QEMU's descriptors. The memory must be the first: see filter_hypervisor. */
#define FD_MEMORY 0
#define FD_CHANNEL 3
#define FD_MONITOR 4
#define FD_CONSOLE 5
#define TEXT_OF(number) #number
#define TEXT(number) TEXT_OF(number)

#define TEMPLATE_PLACE "/template/"
#define KERNEL_WORDS \
    "console=ttyS0 loglevel=1 panic=-1 oops=panic reboot=t no_timer_check cryptomgr.notests -- " LAYOUT_BOOT_WORD

/* No network card, and no disk. */
/* clang-format off */
static const char devices[] =
    "-nodefaults -no-user-config -display none -no-reboot -L " QEMU_FIRMWARE " "
    "-sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny "
    "-M microvm,memory-backend=ram,pcie=off,usb=off,rtc=on,dump-guest-core=off,mem-merge=off "
    "-global virtio-mmio.force-legacy=false "
    "-chardev socket,id=monitor,fd=" TEXT(FD_MONITOR) " -mon monitor,mode=control "
    "-add-fd fd=" TEXT(FD_CONSOLE) ",set=1 -chardev file,id=console,path=/dev/fdset/1,append=on "
    "-serial chardev:console "
    "-chardev socket,id=channel,fd=" TEXT(FD_CHANNEL) " -device virtio-serial-device,max_ports=2 "
    "-device virtserialport,chardev=channel";
/* clang-format on */

int qemu_plan(struct guest *guest, bool for_real, struct error *error)
{
    int r = jail_plan_with(guest, sizeof(struct qemu), for_real, error);
    struct qemu *qemu = guest->state;

    if (qemu)
        qemu->monitor_fd = qemu->console_fd = -1;
    return r;
}

void qemu_destroy(struct guest *guest)
{
    struct qemu *qemu = guest->state;

    fd_close(&qemu->monitor_fd);
    fd_close(&qemu->console_fd);
    jail_destroy(guest);
}

static void add_words(struct strv *argv, const char *words)
{
    for (struct span rest = span_of(words); rest.len;)
        strv_add(argv, span_next(&rest, ' '));
}

static void add_vm(struct strv *argv, const struct vm *vm, bool is_restored)
{
    static const char *const tags[] = { LAYOUT_TAG_CACHED, LAYOUT_TAG_SHARED };
    AUTO_BUF struct buf words = { 0 };

    /*
     * The emulated processor is x86-64-v2, which some distributions need. Later extensions are slow to translate. The
     * real one lacks nested VMs and performance counters, which would each open much of KVM to the guest.
     */
    buf_printf(&words, QEMU_PROGRAM " %s %s -smp %u -m %uM", devices,
               vm->is_emulated ? "-accel tcg,tb-size=256 -cpu qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+aes,+pclmulqdq"
                               : "-accel kvm -cpu host,vmx=off,svm=off,pmu=off",
               vm->cpus, vm->memory_mib);
    buf_printf(&words, " -object memory-backend-file,id=ram,size=%uM,mem-path=/proc/self/fd/%d,share=%s",
               vm->memory_mib, FD_MEMORY, is_restored ? "off -incoming defer" : "on");
    for (size_t i = 0; i < COUNT(tags); i++)
        buf_printf(&words,
                   " -fsdev local,id=%s,path=" HYPERVISOR_GUEST_PATH ",security_model=none,multidevs=remap"
                   " -device virtio-9p-device,fsdev=%s,mount_tag=%s",
                   tags[i], tags[i], tags[i]);
    argv->failed |= words.failed;
    add_words(argv, buf_string(&words));
}

static void add_file(struct view *view, const char *place, const char *path, bool writable)
{
    char real[PATH_MAX];
    struct view_entry *entry = view_add(view, strcmp(place, QEMU_KVM) == 0 ? ENTRY_DEVICE : ENTRY_SYSTEM, place,
                                        realpath(path, real) ? real : path);

    if (entry)
        entry->writable = writable;
}

static void add_boot(struct hypervisor *hypervisor, const struct vm *vm, const struct qemu_boot *boot)
{
    add_file(&hypervisor->view, "/kernel", boot->kernel, false);
    add_file(&hypervisor->view, "/initramfs", boot->initramfs, false);
    add_words(&hypervisor->argv, "-kernel /kernel -initrd /initramfs -append");
    /* An emulated processor does not speculate, and half the time cannot measure its own clock. */
    if (vm->is_emulated)
        strv_printf(&hypervisor->argv, "mitigations=off tsc_early_khz=%u tsc=reliable " KERNEL_WORDS, boot->tsc_khz);
    else
        strv_add(&hypervisor->argv, SPAN(KERNEL_WORDS));
}

static void add_template(struct hypervisor *hypervisor, const struct template *template, bool is_restored)
{
    char path[PATH_MAX];

    view_add(&hypervisor->view, ENTRY_PROC, "/proc", NULL);
    FOR_EACH (const struct template_part, part, template->parts, template->part_count)
        if (part->place[0])
            add_file(&hypervisor->view, part->place, part->path, false);
    hypervisor->view.failed |= !path_join(path, template->folder, SPAN(TEMPLATE_MEMORY));
    add_file(&hypervisor->view, TEMPLATE_PLACE TEMPLATE_MEMORY, path, !is_restored);
    hypervisor->given[FD_MEMORY].path = TEMPLATE_PLACE TEMPLATE_MEMORY;
    hypervisor->given[FD_MEMORY].flags = is_restored ? O_RDONLY : O_RDWR;
}

static void hypervisor_free(struct hypervisor *hypervisor)
{
    view_free(&hypervisor->view);
    strv_free(&hypervisor->argv);
    strv_free(&hypervisor->environment);
    fd_close(&hypervisor->given[FD_CHANNEL].fd);
    fd_close(&hypervisor->given[FD_MONITOR].fd);
    fd_close(&hypervisor->given[FD_CONSOLE].fd);
}

/* The console is read only at the end, so a guest that floods it merely fills a pipe. */
static int make_descriptors(struct guest *guest, struct hypervisor *hypervisor)
{
    struct qemu *qemu = guest->state;
    int console[2], r;

    if (pipe2(console, O_CLOEXEC | O_NONBLOCK) < 0)
        return -errno;
    qemu->console_fd = console[0];
    hypervisor->given[STDOUT_FILENO].fd = hypervisor->given[STDERR_FILENO].fd = hypervisor->given[FD_CONSOLE].fd =
        console[1];
    r = fd_make_pair(&guest->channel_fd, &hypervisor->given[FD_CHANNEL].fd, NULL);
    return r < 0 ? r : fd_make_pair(&qemu->monitor_fd, &hypervisor->given[FD_MONITOR].fd, NULL);
}

/* Warnings explain nothing, and under KVM many hosts get some about their processor. */
static struct span line_after(struct span text, const char *mark)
{
    for (const char *found; (found = memmem(text.data, text.len, mark, strlen(mark)));) {
        text = span_skip(text, (size_t)(found - text.data) + strlen(mark));
        if (!span_starts(text, "warning: "))
            return span_head(span_until(text, "\r\n"), COMPLAINT_MAX_BYTES);
    }
    return SPAN("");
}

bool qemu_read_complaint(struct guest *guest, struct error *why)
{
    static const char *const marks[][2] = {
        { LAYOUT_COMPLAINT, "the VM did not start" },
        { "Kernel panic - not syncing: ", "the guest's kernel panicked" },
        { "qemu: ", "QEMU failed" },
    };
    AUTO_BUF struct buf console = { 0 };

    fd_read_some(((struct qemu *)guest->state)->console_fd, &console, CONSOLE_MAX_BYTES);
    for (size_t i = 0; i < COUNT(marks); i++) {
        struct span line = line_after(buf_span(&console), marks[i][0]);

        if (line.len) {
            error_format(why, 0, "%s: %.*s", marks[i][1], SPAN_ARG(line));
            return true;
        }
    }
    return false;
}

/* 9p has QEMU remember each file that the guest knows, and a guest's kernel can claim to know any number. */
static uint64_t most_memory_bytes(const struct vm *vm)
{
    return ((uint64_t)vm->memory_mib * 5 / 4 + OWN_MIB + (uint64_t)vm->cpus * STACK_MIB) * MIB;
}

static int launch(struct guest *guest, const struct vm *vm, const struct template *template,
                  const struct qemu_boot *boot, struct error *error)
{
    AUTO(hypervisor_free)
    struct hypervisor hypervisor = { .max_data_bytes = most_memory_bytes(vm),
                                     .stack_bytes = STACK_MIB * MIB,
                                     .given_count = FD_CONSOLE + 1 };
    int r;

    for (size_t i = 0; i < hypervisor.given_count; i++)
        hypervisor.given[i].fd = -1;
    add_template(&hypervisor, template, !boot);
    add_vm(&hypervisor.argv, vm, !boot);
    if (boot)
        add_boot(&hypervisor, vm, boot);
    add_words(&hypervisor.environment, "LD_LIBRARY_PATH=" QEMU_LIBRARIES " QEMU_MODULE_DIR=" QEMU_LIBRARIES);
    if (view_finish(&hypervisor.view) < 0 || hypervisor.argv.failed || hypervisor.environment.failed)
        return error_memory(error);
    if ((r = make_descriptors(guest, &hypervisor)) < 0)
        return error_set(error, r, "make QEMU's descriptors");
    return jail_start_with(guest, &hypervisor, error);
}

static int explain_migration(struct guest *guest, int r, struct error *error)
{
    if (r != -EPIPE)
        return r;
    return qemu_read_complaint(guest, error) ? -EIO : error_refuse(error, "QEMU ended at once; run 'hushbox vm setup'");
}

int qemu_start(struct guest *guest, const struct vm *vm, const struct template *template, const struct qemu_boot *boot,
               struct error *error)
{
    AUTO_BUF struct buf state = { 0 };
    char path[PATH_MAX];
    int r = launch(guest, vm, template, boot, error);

    if (r < 0 || boot)
        return r;
    r = path_join(path, template->folder, SPAN(TEMPLATE_DEVICES))
            ? file_read(AT_FDCWD, path, &state, MIGRATION_MAX_BYTES)
            : -ENAMETOOLONG;
    if (r < 0)
        return error_set(error, r, "read the template; run 'hushbox vm setup'");
    r = migration_load(((struct qemu *)guest->state)->monitor_fd, buf_span(&state), error);
    return explain_migration(guest, r, error);
}

int qemu_save(struct guest *guest, struct buf *state, struct error *error)
{
    return explain_migration(guest, migration_save(((struct qemu *)guest->state)->monitor_fd, state, error), error);
}
