#include "backend/vm/helper/parts.h"

#include "backend/vm/helper/program.h"
#include "backend/vm/qemu.h"
#include "base/fd.h"

static const char firmware[] = "bios-microvm.bin linuxboot_dma.bin pvh.bin kvmvapic.bin";
static const char module_folders[] = "lib/x86_64-linux-gnu/qemu lib64/qemu lib/qemu";

static int add_in(struct maker *maker, const char *path, const char *folder, struct span name, struct error *error)
{
    char place[PATH_MAX];

    return path_join(place, folder, name) ? template_add_part(&maker->template, path, place, error)
                                          : error_set(error, -ENAMETOOLONG, "use %s", path);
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

    if (r < 0 || (r = program_run(maker, (const char *[]){ qemu, NULL }, &variables, NULL, &list, error)) < 0)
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
    int r =
        program_run(maker, (const char *[]){ qemu, "-L", "help", NULL }, maker->apt_variables, NULL, &folders, error);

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
    return template_add_part(&maker->template, path, QEMU_KVM, error);
}

int parts_add_qemu(struct maker *maker, struct error *error)
{
    char qemu[PATH_MAX], path[PATH_MAX];
    int r = template_find_qemu(qemu, error);

    /* Each place counts, since a QEMU that is put in an earlier place takes over. */
    for (struct span rest = SPAN(TEMPLATE_QEMU_PATHS); rest.len && r == 0;)
        if (span_copy(span_next(&rest, ' '), path, sizeof(path)))
            r = template_add_part(&maker->template, path, strcmp(path, qemu) == 0 ? QEMU_PROGRAM : "", error);
    if (r < 0 || (r = add_libraries(maker, qemu, error)) < 0 || (r = add_firmware(maker, qemu, error)) < 0)
        return r;
    if (!maker->vm.is_emulated)
        return add_kvm(maker, error);
    path_up(qemu);
    path_up(qemu);
    return add_found(maker, qemu, span_of(module_folders), ' ', SPAN("accel-tcg-x86_64.so"), QEMU_LIBRARIES, error);
}
