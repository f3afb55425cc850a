/* The keeper's half: QEMU in a jail, which shares with its guest the layout that a jail's guest would have had. */
#include "backend/vm/boot_layout.h"
#include "backend/vm/qemu.h"
#include "base/clock.h"
#include "base/fd.h"

#include <sys/socket.h>

#define LAYOUT_MAX_SECONDS 30

static int vm_probe(const struct spec *spec, enum feature feature, struct error *error)
{
    struct vm vm;

    return feature == FEATURE_DISK ? jail_probe(spec, feature, error) : vm_of_spec(spec, &vm, error);
}

static void vm_describe(const struct guest *guest, struct buf *out)
{
    struct vm vm;

    if (vm_of_spec(guest->spec, &vm, NULL) == 0)
        buf_printf(out, "machine: %s, %u MiB, %u CPU%s, no network card\n", vm_accelerator(&vm), vm.memory_mib, vm.cpus,
                   vm.cpus == 1 ? "" : "s");
    jail_describe(guest, out);
}

/* Called once the VM runs, so that the layout's time of day is right. */
static int send_layout(const struct guest *guest, struct span steps, struct error *error)
{
    const struct ids *ids = &((const struct jail *)guest->state)->ids;
    struct timeval patience = { .tv_sec = LAYOUT_MAX_SECONDS };
    bool has_root = guest->spec->storage.has_root;
    AUTO_BUF struct buf bytes = { 0 };
    AUTO_BUF struct buf frame = { 0 };
    char seed[LAYOUT_SEED_BYTES];
    mode_t mask = umask(0);
    int r = random_fill(seed, sizeof(seed));

    umask(mask);
    boot_layout_put(&bytes, &(struct boot_layout){ span_make(seed, sizeof(seed)), clock_wall_ms(), ids->inner_uid,
                                                   ids->inner_gid, has_root ? 022 : mask, has_root, steps });
    explicit_bzero(seed, sizeof(seed));
    frame_put(&frame, &(struct frame){ FRAME_BOOT, 0, buf_span(&bytes) });
    setsockopt(guest->channel_fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
    if (r == 0)
        r = bytes.failed || frame.failed ? -ENOMEM : fd_send_all(guest->channel_fd, buf_span(&frame));
    return r < 0 ? error_set(error, r, "set up the VM") : 0;
}

static int vm_start(struct guest *guest, struct error *error)
{
    AUTO_TEMPLATE struct template template = TEMPLATE_INIT;
    struct qemu *qemu = guest->state;
    struct vm vm;
    int r;

    if ((r = vm_of_spec(guest->spec, &vm, error)) < 0 ||
        (!vm.is_emulated && (r = template_check_kvm(guest->spec, false, error)) < 0) ||
        (r = template_find(guest->spec, &vm, &template, error)) < 0 || (r = jail_make_copies(guest, error)) < 0 ||
        (r = qemu_start(guest, &vm, &template, NULL, error)) < 0)
        return r;
    /* Close the monitor: a guest can make QEMU send events without end, which QEMU would queue in memory. */
    fd_close(&qemu->monitor_fd);
    guest->is_tunnelled = true;
    guest->caches_writes = true;
    r = send_layout(guest, buf_span(&qemu->steps), error);
    buf_free(&qemu->steps);
    return r;
}

static bool vm_explain_loss(struct guest *guest, struct error *why)
{
    if (qemu_read_complaint(guest, why))
        return true;
    /* QEMU's descriptors close one after the other, so wait briefly for the console to close too. */
    if (fd_poll(((struct qemu *)guest->state)->console_fd, 0, 100) <= 0)
        return false;
    error_format(why, 0,
                 "the VM has ended: its guest shut it down or reset it, or QEMU was killed or ran out of memory");
    return true;
}

static void check_accelerator(const struct spec *spec, bool is_emulated, backend_reporter *report, void *context)
{
    struct vm vm = { is_emulated, VM_DEFAULT_MIB, 1 };
    AUTO_TEMPLATE struct template template = TEMPLATE_INIT;
    bool is_set_up = template_find(spec, &vm, &template, NULL) == 0;
    struct error detail;
    bool works = is_emulated || template_check_kvm(spec, !is_set_up, &detail) == 0;

    if (works)
        error_format(&detail, 0, "%s; %s",
                     is_emulated ? "in use only with --vm-accel tcg, and no hardware boundary" : "in use by default",
                     is_set_up ? "has booted here" : "not booted yet, which 'hushbox vm setup' or the first run does");
    report(context, vm_accelerator(&vm), works, detail.message);
}

static void vm_check(const struct spec *spec, backend_reporter *report, void *context)
{
    struct error why;
    char path[PATH_MAX];
    bool is_installed = template_find_qemu(path, &why) == 0;

    report(context, "qemu", is_installed, is_installed ? path : why.message);
    if (!is_installed)
        return;
    check_accelerator(spec, false, report, context);
    check_accelerator(spec, true, report, context);
}

const struct backend_keeper vm_keeper = {
    .probe = vm_probe,
    .check = vm_check,
    .plan = qemu_plan,
    .describe = vm_describe,
    .start = vm_start,
    .attend = jail_attend,
    .kill = jail_kill,
    .shows = jail_shows,
    .memory_kills = jail_memory_kills,
    .explain_loss = vm_explain_loss,
    .sync = jail_sync,
    .destroy = qemu_destroy,
};
