/* --backend kubernetes: the guest runs in a pod. A stopped sandbox is saved files and a volume claim. */
#include "backend/backend.h"
#include "backend/kubernetes/helper_protocol.h"
#include "backend/kubernetes/options.h"
#include "backend/kubernetes/rootfs_delta.h"
#include "base/fd.h"
#include "base/flush.h"
#include "store/folder.h"

/* Lists the caller's kubeconfigs, to be hidden: each has a login, and can name programs for kubectl to run. */
static void list_kubeconfigs(const struct spec *spec, struct strv *out)
{
    const char *given = getenv("KUBECONFIG");
    bool is_given = given && given[0];
    char base[PATH_MAX], path[PATH_MAX];

    if (is_given ? !getcwd(base, sizeof(base)) : !span_copy(span_of(spec_caller(spec, "HOME")), base, sizeof(base)))
        return;
    for (struct span rest = span_of(is_given ? given : ".kube/config"); rest.len;)
        if (path_join(path, base, span_next(&rest, ':')))
            strv_add(out, span_of(path));
}

/* The saved delta is only ever replaced, so a hard link will do. */
static int link_rootfs_delta(int data_fd, int snapshot_fd, uint64_t *bytes, struct error *error)
{
    AUTO_CLOSE int files_fd = folder_open_files(snapshot_fd);
    struct stat status;
    int r;

    if (files_fd < 0 || linkat(data_fd, FOLDER_FILES "/" ROOTFS_DELTA_FILE, files_fd, ROOTFS_DELTA_FILE, 0) < 0 ||
        fstatat(files_fd, ROOTFS_DELTA_FILE, &status, 0) < 0)
        return error_set(error, files_fd < 0 ? files_fd : -errno,
                         "use the pod's saved files; start the sandbox, and try again");
    if ((r = flush_folder(files_fd)) < 0 || (r = flush_folder(snapshot_fd)) < 0)
        return error_set(error, r, "flush the snapshot to the disk");
    *bytes = (uint64_t)status.st_size;
    return 0;
}

static int remove_claim(const struct backend_sandbox *sandbox, struct error *error)
{
    AUTO_MESSAGE struct message request = { .type = KUBERNETES_REMOVE };
    AUTO_MESSAGE struct message answer = { 0 };

    kubernetes_put_request(&request.body, sandbox->spec, &(struct kubernetes_request){ 0 });
    message_add_copy(&request, sandbox->folder_fd);
    return helper_call(KUBERNETES_HELPER, &request, &answer, error);
}

const struct backend kubernetes_backend = {
    .name = "kubernetes",
    .capabilities = BACKEND_RUNS_REMOTELY | BACKEND_PULLS_IMAGES | BACKEND_NEEDS_ENVIRONMENT | BACKEND_NEEDS_COMMAND |
                    BACKEND_NEEDS_ONE_USER | BACKEND_NEEDS_TCP | BACKEND_SETS_UP_UNPRIVILEGED,
    .wording.guest = "a pod",
    .wording.saved_files = "changes to an image in a cluster",
    .wording.no_command = "Kubernetes does not tell an image's entrypoint, so there is nothing to run; name the "
                          "command after '--', or with --entrypoint",
    .wording.other_user =
        "all of a pod's commands run as one user; leave -u out here, and give it when the sandbox is made",
    .wording.no_udp =
        "nothing in a pod may ask where a datagram was going; leave out udp: rules, or use another backend",
    .wording.no_redirect = "the pod may not lock its own network, so it rests on its NetworkPolicy, which a probe has "
                           "shown enforced; only programs that obey HTTPS_PROXY can reach the allowed hosts",
    .check_option = kubernetes_check_option,
    .list_login_files = list_kubeconfigs,
    .scope = "pod",
    .copy_saved_files = link_rootfs_delta,
    .mark = KUBERNETES_MARK,
    .remove = remove_claim,
};
