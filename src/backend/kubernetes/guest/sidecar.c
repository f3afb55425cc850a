#include "backend/kubernetes/guest/sidecar.h"

#include "agent/agent.h"
#include "backend/kubernetes/guest/pod.h"
#include "backend/kubernetes/guest/rootfs_delta.h"
#include "backend/remote/multiplexer.h"
#include "base/fd.h"
#include "base/tree.h"
#include "proto/trust_files.h"
#include "spec/spec.h"
#include "workspace/sync/server.h"

#define END_MAX_MS 10000

static struct {
    const char *copy_path;
    int guest_fd; /* to the guest's init */
    int root_fd;  /* the guest's */
    int copy_fd;
} sidecar = { .guest_fd = -1, .root_fd = -1, .copy_fd = -1 };
/* Apart from `sidecar`, as only what starts out zeroed takes no room in the agent's file. */
static struct pod_facts guest_facts;

static int start_sync_server(int *stream_fds)
{
    if ((sidecar.copy_fd = open(sidecar.copy_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return -errno;

    pid_t pid = fork();
    if (pid == 0) {
        fd_close(&stream_fds[REMOTE_CONTROL_STREAM]);
        _exit(sync_serve(sidecar.copy_fd, stream_fds[REMOTE_SYNC_STREAM], stream_fds[REMOTE_SYNC_STREAM]) < 0);
    }
    fd_close(&stream_fds[REMOTE_SYNC_STREAM]);
    return pid < 0 ? -errno : 0;
}

static int serve_open(int *stream_fds, struct buf *answer, struct error *error)
{
    AUTO_CLOSE int files_fd = open(GUEST_FILES_PATH, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_MESSAGE struct message facts = { 0 };
    AUTO_STRV struct strv names = { 0 };
    int r = files_fd < 0 || mkdirat(files_fd, GUEST_FOLDER_SECRETS, 0755) < 0 ? -errno : 0;

    if (r < 0)
        return error_set(error, r, "make " GUEST_FILES_PATH);
    r = message_send(sidecar.guest_fd, 0, SPAN(""), (int[]){ stream_fds[REMOTE_GUEST_STREAM], files_fd }, 2);
    fd_close(&stream_fds[REMOTE_GUEST_STREAM]);
    if (r < 0 || (r = message_receive(sidecar.guest_fd, &facts)) < 0 || (r = facts.fd_count == 1 ? 0 : -EPROTO) < 0)
        return error_set(error, r, "pass descriptors to the guest's container; use another --runtime-class");
    sidecar.root_fd = fd_take(&facts.fds[0]);
    if (sidecar.copy_path && ((r = start_sync_server(stream_fds)) < 0 || (r = tree_list(sidecar.copy_fd, &names)) < 0))
        return error_set(error, r, "open the workspace's volume");

    struct reader reader = reader_of(buf_span(&facts.body));
    if (!pod_get_facts(&reader, &guest_facts))
        return error_set(error, -EPROTO, "hear from the guest's container");
    guest_facts.is_copy_empty = names.count == 0;
    pod_put_facts(answer, &guest_facts);
    return 0;
}

/* Replaces a trust store by a link, if the guest's user may. Most programs go by the variables anyway. */
static void link_store(const char *folder, struct span name, const char *target)
{
    char path[PATH_MAX], last[NAME_MAX + 1];

    if (!path_join(path, folder, name) || !span_copy(span_of(path_base(path)), last, sizeof(last)) || !path_up(path))
        return;

    AUTO_CLOSE int dir_fd = tree_open_in_root(sidecar.root_fd, path, O_PATH | O_DIRECTORY);
    if (dir_fd >= 0 && unlinkat(dir_fd, last, 0) == 0 && symlinkat(target, dir_fd, last) < 0)
        return;
}

static void link_trust(void)
{
    const char *java = strv_get(&guest_facts.variables, "JAVA_HOME");

    for (struct span rest = SPAN(SPEC_TRUST_BUNDLES); rest.len;)
        link_store("/", span_next(&rest, ' '), GUEST_FILES_PATH "/" GUEST_FILE_BUNDLE);
    link_store("/", SPAN("/etc/ssl/certs/java/cacerts"), GUEST_FILES_PATH "/" GUEST_FILE_JAVA_TRUST);
    for (struct span rest = SPAN(TRUST_JAVA_STORES); java && java[0] == '/' && rest.len;)
        link_store(java, span_next(&rest, ' '), GUEST_FILES_PATH "/" GUEST_FILE_JAVA_TRUST);
}

static int serve(struct frame_io *frame_io, int type, struct reader *body, int *stream_fds, struct buf *answer,
                 struct error *error)
{
    AUTO_CLOSE int image_fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);

    switch (type) {
    case POD_OPEN:
        return serve_open(stream_fds, answer, error);
    case POD_RESTORE:
        return rootfs_delta_restore(frame_io, sidecar.root_fd, error);
    case POD_TRUST:
        link_trust();
        return 0;
    case POD_SAVE:
        if (wire_get_u8(body))
            fd_poll(sidecar.guest_fd, POLLIN, END_MAX_MS);
        return rootfs_delta_save(frame_io, sidecar.root_fd, image_fd, error);
    default:
        return error_set(error, -EPROTO, "read the request");
    }
}

static void run_session(int *stream_fds)
{
    AUTO_FRAME_IO struct frame_io frame_io =
        FRAME_IO_INIT(stream_fds[REMOTE_CONTROL_STREAM], stream_fds[REMOTE_CONTROL_STREAM]);
    struct reader body;

    for (int type; frame_io_flush(&frame_io) == 0 && (type = frame_io_get(&frame_io, &body)) > 0;) {
        AUTO_BUF struct buf answer = { 0 };
        struct error error;
        int r = serve(&frame_io, type, &body, stream_fds, &answer, &error);

        remote_put_answer(&frame_io, r, &answer, &error);
    }
}

int sidecar_run(const char *copy_path, struct error *error)
{
    AUTO_CLOSE int init_fd = pod_connect(POD_SIDECAR);
    int r;

    sidecar.copy_path = copy_path;
    if ((r = init_fd) < 0 || (r = sidecar.guest_fd = pod_connect(POD_GUEST)) < 0)
        return error_set(error, r, "reach the pod's containers");
    r = multiplexer_serve(run_session);
    return r < 0 ? error_set(error, r, "serve the connection") : 0;
}
