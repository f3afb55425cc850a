/* hushbox-vm: makes the templates of backend/vm/template.h, one at a time. It is given nothing of any sandbox. */
#include "backend/vm/helper/boot.h"
#include "backend/vm/helper/kernel.h"
#include "backend/vm/helper/parts.h"
#include "backend/vm/protocol.h"
#include "base/fd.h"
#include "base/tree.h"
#include "proto/helper.h"
#include "store/state.h"

#include <poll.h>
#include <stdio.h>
#include <sys/file.h>

#define MAX_TEMPLATES 8
#define TEMPLATE_PREFIX "saved-"
#define LOCK_RETRY_MS 50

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
static void sweep(int folder_fd)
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
        sweep(folder_fd);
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
    if ((r = parts_add_qemu(maker, error)) < 0 || (r = kernel_choose(maker, named_kernel, &kernel, error)) < 0)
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
    /* Whoever had the lock may have made the template. */
    if (maker.is_asked_for || !has_template(&maker))
        r = make_template(&maker, asked.kernel, error);
    sweep(maker.folder_fd);
    return r < 0 ? r : message_send(PROCESS_CONTROL_FD, VM_DONE, SPAN(""), NULL, 0);
}

int main(void)
{
    return helper_main(serve);
}
