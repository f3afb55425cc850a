#include "backend/vm/qemu.h"

#include "backend/vm/boot_layout.h"
#include "backend/vm/migration.h"
#include "base/fd.h"
#include "proto/view_messages.h"

/* TMPDIR for an image. Its /tmp is kept, and so is on 9p, where programs cannot make sockets. */
#define TEMPORARY_FOLDER "/run/tmp"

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

static const char *const kernels_folders[] = { "/dev", "/proc", "/sys" };

static const struct layout_entry *entry_around(const struct layout *layout, const char *path)
{
    char parent[PATH_MAX];

    return path_parent(parent, path) ? layout_entry_at(layout, parent) : NULL;
}

static bool is_granted_in_cache(const struct layout *layout, const struct layout_entry *entry)
{
    const struct layout_entry *around = entry_around(layout, entry->path);

    return entry->kind == ENTRY_GRANT && (!around || (around->kind != ENTRY_GRANT && around->kind != ENTRY_SCRATCH));
}

/* Finds an earlier grant of the same folder. The VM's kernel caches a folder under one name, so their mounts clash. */
static const struct layout_entry *find_twin(const struct layout *layout, const struct layout_entry *entry)
{
    for (const struct layout_entry *other = layout->entries; other < entry; other++)
        if (other->kind == ENTRY_GRANT && strcmp(other->source, entry->source) == 0 &&
            is_granted_in_cache(layout, other) && is_granted_in_cache(layout, entry))
            return other;
    return NULL;
}

/* Refuses what 9p cannot share. */
static int check_layout(const struct layout *layout, struct error *error)
{
    const struct layout_entry *twin;
    struct stat status;

    FOR_EACH (const struct layout_entry, entry, layout->entries, layout->entry_count) {
        if (entry->kind != ENTRY_GRANT)
            continue;

        mode_t mode = stat(entry->source, &status) == 0 ? status.st_mode : S_IFREG;
        if (S_ISDIR(mode) && (twin = find_twin(layout, entry)))
            return error_refuse(error, "a VM cannot have %s at both %s and %s; share it once, and link to that",
                                entry->source, twin->path, entry->path);
        if (!S_ISDIR(mode) && !S_ISREG(mode))
            return error_refuse(error,
                                "-v cannot share %s with a VM, as it is neither a file nor a folder; for a service, "
                                "use --allow host:PORT",
                                entry->source);
        if (path_within(entry->path, "/sys"))
            return error_refuse(error, "%s belongs to the VM's own kernel; give -v another path", entry->path);
    }
    return 0;
}

static bool is_in_memory(const struct plan *plan, const struct layout_entry *entry)
{
    return entry->kind == ENTRY_SCRATCH && !entry->layered &&
           (!plan->spec->limits.disk_bytes || path_within(entry->path, "/dev"));
}

static bool lies_in_memory(const struct plan *plan, const char *path)
{
    const struct layout_entry *around = entry_around(&plan->layout, path);

    return around && is_in_memory(plan, around);
}

static bool is_provisioned(const char *name)
{
    return span_among(span_of(name), GUEST_FILE_BUNDLE " " GUEST_FILE_JAVA_TRUST);
}

static bool is_linked_to(const struct layout *layout, const char *name)
{
    for (size_t i = 0; i < layout->entry_count; i++)
        if (layout->entries[i].kind == ENTRY_LINK && strcmp(path_base(layout->entries[i].source), name) == 0)
            return true;
    return false;
}

static void list_steps(const struct plan *plan, struct buf *steps)
{
    const struct layout *layout = &plan->layout;

    FOR_EACH (const struct layout_file, file, layout->files, layout->file_count)
        if (is_provisioned(file->name) || is_linked_to(layout, file->name))
            boot_layout_put_step(steps, STEP_FILE, file->name, buf_span(&file->content));
    FOR_EACH (const struct layout_entry, entry, layout->entries, layout->entry_count) {
        if (is_in_memory(plan, entry))
            boot_layout_put_step(steps, STEP_SCRATCH, entry->path, span_of(entry->source));
        else if (entry->kind == ENTRY_GRANT || entry->kind == ENTRY_SCRATCH)
            boot_layout_put_step(steps, STEP_SHARED, entry->path,
                                 span_of(entry->kind == ENTRY_GRANT && !entry->writable ? "ro" : ""));
        else if (lies_in_memory(plan, entry->path))
            boot_layout_put_step(steps, entry->kind == ENTRY_LINK ? STEP_LINK : STEP_CACHED, entry->path,
                                 span_of(entry->source));
    }
    if (layout_serves_grant(layout)) {
        boot_layout_put_step(steps, STEP_FOLDER, VIEW_GIT_FOLDER, SPAN(""));
        boot_layout_put_step(steps, STEP_SHARED, GUEST_FILES_PATH "/" VIEW_GIT_FOLDER, SPAN("ro"));
    }
    FOR_EACH (const struct layout_guard, guard, layout->guards, layout->guard_count)
        if (guard->file && is_provisioned(guard->file))
            boot_layout_put_step(steps, STEP_COVER, guard->path, span_of(guard->file));
}

/*
 * Divides a jail's layout between the host and the VM: writes the steps of backend/vm/boot_layout.h, and leaves in the
 * view only what the host is to provide. The VM has its own /dev, /proc, /sys and scratch folders. The host's copies of
 * these become empty and read-only, as files in them would escape the VM's --memory.
 */
static int divide_layout(struct plan *plan, struct buf *steps, struct error *error)
{
    struct layout *layout = &plan->layout;

    if (layout->has_root) {
        boot_layout_put_step(steps, STEP_SCRATCH, TEMPORARY_FOLDER, SPAN("1777"));
        steps->failed |= strv_set(&plan->guest->variables, SPAN("TMPDIR"), SPAN(TEMPORARY_FOLDER)) < 0;
    }
    list_steps(plan, steps);
    for (size_t i = layout->entry_count; i--;) {
        struct layout_entry *entry = &layout->entries[i];

        if (is_in_memory(plan, entry))
            entry->kind = ENTRY_FRAME;
        else if (entry->kind == ENTRY_DEVICE || entry->kind == ENTRY_DEVPTS ||
                 (entry->kind == ENTRY_LINK && path_within(entry->path, "/dev")))
            layout_remove(layout, i);
    }
    for (size_t i = 0; i < COUNT(kernels_folders); i++)
        layout_add(layout, ENTRY_FRAME, kernels_folders[i], "755");
    return steps->failed || layout_finish(layout) < 0 ? error_memory(error) : 0;
}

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
    return r < 0 || !qemu ? r : check_layout(&qemu->jail.plan.layout, error);
}

void qemu_destroy(struct guest *guest)
{
    struct qemu *qemu = guest->state;

    fd_close(&qemu->monitor_fd);
    fd_close(&qemu->console_fd);
    buf_free(&qemu->steps);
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

static void add_file(struct layout *layout, const char *place, const char *path, bool writable)
{
    char real[PATH_MAX];
    struct layout_entry *entry = layout_add(layout, strcmp(place, QEMU_KVM) == 0 ? ENTRY_DEVICE : ENTRY_SYSTEM, place,
                                            realpath(path, real) ? real : path);

    if (entry)
        entry->writable = writable;
}

static void add_boot(struct hypervisor *hypervisor, const struct vm *vm, const struct qemu_boot *boot)
{
    add_file(&hypervisor->layout, "/kernel", boot->kernel, false);
    add_file(&hypervisor->layout, "/initramfs", boot->initramfs, false);
    add_words(&hypervisor->argv, "-kernel /kernel -initrd /initramfs -append");
    /* No mitigations, as an emulated CPU does not speculate. The TSC's rate is given, as measuring it often fails. */
    if (vm->is_emulated)
        strv_printf(&hypervisor->argv, "mitigations=off tsc_early_khz=%u tsc=reliable " KERNEL_WORDS, boot->tsc_khz);
    else
        strv_add(&hypervisor->argv, SPAN(KERNEL_WORDS));
}

static void add_template(struct hypervisor *hypervisor, const struct template *template, bool is_restored)
{
    char path[PATH_MAX];

    layout_add(&hypervisor->layout, ENTRY_PROC, "/proc", NULL);
    for (size_t i = 0; i < template->paths.count; i++)
        if (template->places.items[i][0])
            add_file(&hypervisor->layout, template->places.items[i], template->paths.items[i], false);
    hypervisor->layout.failed |= !path_join(path, template->folder, SPAN(TEMPLATE_MEMORY));
    add_file(&hypervisor->layout, TEMPLATE_PLACE TEMPLATE_MEMORY, path, !is_restored);
    hypervisor->given[FD_MEMORY].path = TEMPLATE_PLACE TEMPLATE_MEMORY;
    hypervisor->given[FD_MEMORY].flags = is_restored ? O_RDONLY : O_RDWR;
}

static void hypervisor_free(struct hypervisor *hypervisor)
{
    layout_free(&hypervisor->layout);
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

/* The first line after `mark` that is not a warning. Under KVM, many hosts get harmless warnings about their CPU. */
static struct span line_after(struct span text, const char *mark)
{
    while (span_cut(&text, span_of(mark), NULL))
        if (!span_starts(text, "warning: "))
            return span_head(span_until(text, "\r\n"), COMPLAINT_MAX_BYTES);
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

/* Bounds QEMU's memory: 9p has QEMU remember each file that the guest knows, and a guest can claim any number. */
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
    if (layout_finish(&hypervisor.layout) < 0 || hypervisor.argv.failed || hypervisor.environment.failed)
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
    struct qemu *qemu = guest->state;
    char path[PATH_MAX];
    int r = divide_layout(&qemu->jail.plan, &qemu->steps, error);

    if (r < 0 || (r = launch(guest, vm, template, boot, error)) < 0 || boot)
        return r;
    r = path_join(path, template->folder, SPAN(TEMPLATE_DEVICES))
            ? file_read(AT_FDCWD, path, &state, MIGRATION_MAX_BYTES)
            : -ENAMETOOLONG;
    if (r < 0)
        return error_set(error, r, "read the template; run 'hushbox vm setup'");
    r = migration_load(qemu->monitor_fd, buf_span(&state), error);
    return explain_migration(guest, r, error);
}

int qemu_save(struct guest *guest, struct buf *state, struct error *error)
{
    return explain_migration(guest, migration_save(((struct qemu *)guest->state)->monitor_fd, state, error), error);
}
