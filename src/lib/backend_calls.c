#include "lib/backend_calls.h"

#include "lib/sandbox.h"
#include "lib/values.h"

static void tell_notice(const void *handle, const char *notice)
{
    handle_notify(handle, HUSHBOX_EVENT_NOTICE, "%s", notice);
}

int lib_prepare_backend(const struct hushbox_spec *handle, struct error *error)
{
    const struct backend *backend = backend_of_spec(&handle->spec);
    const struct backend_listener listener = { tell_notice, handle };

    return backend->prepare ? backend->prepare(&handle->spec, &listener, error) : 0;
}

int hushbox_vm_setup(struct hushbox_spec *spec, const char *kernel, struct hushbox_error *error)
{
    char path[PATH_MAX] = "";
    int r;

    if ((r = spec_check_use(&spec->spec, HUSHBOX_OPTION_VM_SETUP, inner(error))) < 0 ||
        (r = handle_compile(spec, inner(error))) < 0)
        return r;
    if (kernel && (!kernel[0] || !path_join(path, spec_caller(&spec->spec, "PWD"), span_of(kernel))))
        return error_refuse(inner(error), "--kernel takes a path, such as /boot/vmlinuz-6.1.0-40-amd64");
    return backend_set_up(&spec->spec, path, &(struct backend_listener){ tell_notice, spec }, inner(error));
}

/* Makes a snapshot, or with a NULL `snapshot` removes the sandbox. */
static int call(const struct backend *backend, const struct hushbox_spec *caller, const char *name, const char *folder,
                int folder_fd, const char *snapshot, struct error *error)
{
    AUTO_HANDLE struct hushbox_spec *handle = NULL;
    int r = sandbox_read_spec(caller, name, &handle, error);

    /* By the sandbox's own options, so that the backend's programs are not given the variables that hold its values. */
    if (r < 0 ||
        (backend_has(backend, BACKEND_NEEDS_ENVIRONMENT) && (r = handle_resolve(handle, VALUES_NONE, error)) < 0))
        return r;

    const struct backend_sandbox sandbox = { &handle->spec, &caller->spec.caller, folder, folder_fd };
    return snapshot ? backend->snapshot(&sandbox, snapshot, error) : backend->remove(&sandbox, error);
}

int lib_snapshot_remotely(const struct backend *backend, const struct hushbox_sandbox *sandbox, const char *name,
                          struct error *error)
{
    return call(backend, sandbox->caller, sandbox->name, sandbox->folder, sandbox->folder_fd, name, error);
}

int lib_remove_remotely(const struct hushbox_spec *caller, const char *name, const char *folder, int folder_fd,
                        bool forces, struct error *error)
{
    const struct backend *backend = backend_of_folder(folder_fd);
    struct error why;
    int r = backend ? call(backend, caller, name, folder, folder_fd, NULL, &why) : 0;

    if (r >= 0)
        return 0;
    if (!forces)
        return error_report(error, r, "%s; or add -f to forget the sandbox here alone", why.message);
    if (backend->name_remains)
        backend->name_remains(folder, &why);
    handle_notify(caller, HUSHBOX_EVENT_WARNING, "%s", why.message);
    return 0;
}
