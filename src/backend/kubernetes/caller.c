/* What a cluster keeps of a named sandbox while that is stopped: the volume claim of its workspace. */
#include "backend/kubernetes/protocol.h"
#include "lib/internal.h"

bool cluster_has(int folder_fd)
{
    return folder_fd >= 0 && faccessat(folder_fd, KUBERNETES_MARK, F_OK, 0) == 0;
}

/* By the sandbox's own options, so that kubectl is not given the variables that hold its values. */
static int ask(const struct hushbox_spec *caller, const char *name, int folder_fd, struct error *error)
{
    AUTO_MESSAGE struct message request = { .type = KUBERNETES_REMOVE };
    AUTO_MESSAGE struct message answer = { 0 };
    AUTO_HANDLE struct hushbox_spec *handle = NULL;
    int r;

    if ((r = sandbox_read_spec(caller, name, &handle, error)) < 0 || (r = lib_resolve(handle, VALUES_NONE, error)) < 0)
        return r;
    spec_put(&request.body, &handle->spec, FOR_CLUSTER);
    message_add_copy(&request, folder_fd);
    return helper_call(KUBERNETES_HELPER, &request, &answer, error);
}

int cluster_remove(const struct hushbox_spec *caller, const char *name, int folder_fd, bool forces, struct error *error)
{
    struct error why;
    int r = cluster_has(folder_fd) ? ask(caller, name, folder_fd, &why) : 0;

    if (r < 0 && !forces)
        return error_report(error, r, "%s; or add -f to forget the sandbox here alone", why.message);
    if (r < 0)
        lib_tell(caller, HUSHBOX_EVENT_WARNING, "%s", why.message);
    return 0;
}
