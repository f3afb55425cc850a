/*
 * The agent in a pod's containers: see backend/kubernetes/protocol.h. Each init takes one connection from POD_ATTACH,
 * on an abstract socket named for its container, before any of the guest's code has run.
 */
#include "backend/agent_main.h"
#include "backend/kubernetes/guest/network.h"
#include "backend/kubernetes/guest/rootfs_delta.h"
#include "backend/kubernetes/protocol.h"
#include "backend/remote/multiplexer.h"
#include "base/fd.h"
#include "base/tree.h"
#include "proto/trust_files.h"
#include "spec/spec.h"
#include "workspace/sync/server.h"

#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#define END_MAX_MS 10000

#define CONNECT_RETRY_MS 5
#define CONNECT_MAX_TRIES 12000
#define MEMORY_COUNTERS_V1 "/sys/fs/cgroup/memory/memory.oom_control"
#define MEMORY_COUNTERS_V2 "/sys/fs/cgroup/memory.events"

static struct {
    const char *copy_path;
    int guest_fd; /* to the guest's init */
    int root_fd;  /* the guest's */
    int copy_fd;
} sidecar = { .guest_fd = -1, .root_fd = -1, .copy_fd = -1 };
/* Kept out of `sidecar`, as only a variable that is all zeros takes no room in the agent's file. */
static struct pod_facts guest_facts;

/* The descriptors of the sidecar's message to the guest's init, and those of the answer, which has pod_facts. */
enum {
    OPEN_CHANNEL_FD,
    OPEN_FILES_FD,
    OPEN_FD_COUNT
};
enum {
    FACTS_ROOT_FD,
    FACTS_FD_COUNT
};

static socklen_t name_socket(const char *name, struct sockaddr_un *out)
{
    *out = (struct sockaddr_un){ .sun_family = AF_UNIX };
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 +
                       (size_t)snprintf(out->sun_path + 1, sizeof(out->sun_path) - 1, "hushbox-%s", name));
}

static int connect_to_init(const char *name)
{
    struct sockaddr_un at;
    socklen_t len = name_socket(name, &at);

    for (int i = 0; i < CONNECT_MAX_TRIES; i++, poll(NULL, 0, CONNECT_RETRY_MS)) {
        AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

        if (fd >= 0 && connect(fd, (struct sockaddr *)&at, len) == 0)
            return fd_take(&fd);
    }
    return -ETIMEDOUT;
}

static int accept_one(const char *name)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_un at;
    socklen_t len = name_socket(name, &at);

    if (fd < 0 || bind(fd, (struct sockaddr *)&at, len) < 0 || listen(fd, 1) < 0)
        return -errno;

    int peer_fd = accept4(fd, NULL, NULL, SOCK_CLOEXEC);
    return peer_fd < 0 ? -errno : peer_fd;
}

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
    int fds[OPEN_FD_COUNT] = { [OPEN_CHANNEL_FD] = stream_fds[REMOTE_GUEST_STREAM], [OPEN_FILES_FD] = files_fd };
    int r = files_fd < 0 || mkdirat(files_fd, GUEST_FOLDER_SECRETS, 0755) < 0 ? -errno : 0;

    if (r < 0)
        return error_set(error, r, "make " GUEST_FILES_PATH);
    r = message_send(sidecar.guest_fd, 0, SPAN(""), fds, OPEN_FD_COUNT);
    fd_close(&stream_fds[REMOTE_GUEST_STREAM]);
    if (r < 0 || (r = message_receive(sidecar.guest_fd, &facts)) < 0 ||
        (r = facts.fd_count == FACTS_FD_COUNT ? 0 : -EPROTO) < 0)
        return error_set(error, r, "pass descriptors to the guest's container; use another --runtime-class");
    sidecar.root_fd = fd_take(&facts.fds[FACTS_ROOT_FD]);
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

/* POD_ATTACH: the connection's server. `copy_path` is the folder of the workspace's copy, or NULL. */
static int run_attach(const char *copy_path, struct error *error)
{
    AUTO_CLOSE int init_fd = connect_to_init(POD_SIDECAR);
    int r;

    sidecar.copy_path = copy_path;
    if ((r = init_fd) < 0 || (r = sidecar.guest_fd = connect_to_init(POD_GUEST)) < 0)
        return error_set(error, r, "reach the pod's containers");
    r = multiplexer_serve(run_session);
    return r < 0 ? error_set(error, r, "serve the connection") : 0;
}

static void end_if_from_outside(int number, siginfo_t *info, void *context)
{
    int saved_errno = errno;

    (void)context;
    /* Once there is a channel, closing the channel makes the agent end in good order. */
    if (getpid() != 1 || (info->si_pid == 0 && shutdown(AGENT_CHANNEL_FD, SHUT_RDWR) < 0))
        _exit(128 + number);
    errno = saved_errno;
}

static void await_end(int fd)
{
    signal(SIGTERM, SIG_IGN);
    fd_drain(fd);
}

/* Handles SIGTERM, as the kernel gives an init only the signals that it handles, and reserves two descriptors. */
static int become_init(struct error *error)
{
    const struct sigaction action = { .sa_sigaction = end_if_from_outside, .sa_flags = SA_SIGINFO | SA_RESTART };

    if (dup2(STDIN_FILENO, AGENT_CHANNEL_FD) < 0 || dup2(STDIN_FILENO, AGENT_FILES_FD) < 0)
        return error_set(error, -errno, "set descriptors aside");
    return sigaction(SIGTERM, &action, NULL);
}

static int run_sidecar(struct error *error)
{
    AUTO_CLOSE int probe_fd = pod_network_listen();
    AUTO_CLOSE int fd = probe_fd < 0 ? probe_fd : accept_one(POD_SIDECAR);
    if (fd < 0)
        return error_set(error, fd, "wait for the caller");
    fd_close(&probe_fd);
    /* When the pod is evicted, the caller has until its grace ends to fetch the guest's files. */
    await_end(fd);
    return 0;
}

static int introduce(int sidecar_fd)
{
    AUTO_CLOSE int root_fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO(pod_facts_free) struct pod_facts facts = { getuid(), getgid() };
    AUTO_BUF struct buf body = { 0 };

    if (root_fd < 0 || !getcwd(facts.folder, sizeof(facts.folder)))
        return -errno;
    /* Drop the variables that name the API server, which the kubelet sets even without service links. */
    for (char **entry = environ; *entry; entry++)
        if (!span_starts(span_of(*entry), "KUBERNETES_"))
            strv_add(&facts.variables, span_of(*entry));
    pod_put_facts(&body, &facts);
    return body.failed || facts.variables.failed
               ? -ENOMEM
               : message_send(sidecar_fd, 0, buf_span(&body), &root_fd, FACTS_FD_COUNT);
}

static int take_descriptors(int sidecar_fd)
{
    AUTO_MESSAGE struct message message = { 0 };
    int r = message_receive(sidecar_fd, &message);

    if (r < 0 || message.fd_count != OPEN_FD_COUNT)
        return r < 0 ? r : -EPROTO;
    return dup2(message.fds[OPEN_CHANNEL_FD], AGENT_CHANNEL_FD) < 0 ||
                   dup2(message.fds[OPEN_FILES_FD], AGENT_FILES_FD) < 0
               ? -errno
               : 0;
}

static int run_guest(struct agent_place *place, struct error *error)
{
    int r;

    if ((r = capture_set_up_unprivileged(&place->guest_tunnel.capture, error)) < 0)
        return r;
    place->memory_counters = access(MEMORY_COUNTERS_V2, R_OK) == 0 ? MEMORY_COUNTERS_V2 : MEMORY_COUNTERS_V1;

    AUTO_CLOSE int sidecar_fd = accept_one(POD_GUEST);
    if ((r = sidecar_fd) < 0 || (r = take_descriptors(sidecar_fd)) < 0 || (r = introduce(sidecar_fd)) < 0)
        return error_set(error, r, "meet the link container");
    r = agent_serve(place);
    close(AGENT_CHANNEL_FD);
    kill(-1, SIGKILL);
    while (wait(NULL) > 0)
        continue;
    /* Tell the sidecar that no file changes any more, and stay: the files may go as soon as this container ends. */
    shutdown(sidecar_fd, SHUT_WR);
    await_end(sidecar_fd);
    return r < 0 ? error_set(error, r, "serve the channel") : 0;
}

int kubernetes_guest_main(struct agent_place *place, int argc, char **argv)
{
    if (argc < 3 || strcmp(argv[1], POD_WORD) != 0)
        return GUEST_MAIN_DECLINES;

    char **words = argv + 2;
    struct error error = { "this is for hushbox to run in a pod" };
    struct span role = span_of(words[0]);
    int r = -EINVAL;

    signal(SIGPIPE, SIG_IGN);
    prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
    umask(022);
    if (span_is(role, POD_ATTACH))
        r = run_attach(words[1], &error);
    else if (span_is(role, POD_DIAL) && words[1])
        r = pod_network_dial(words + 1, &error);
    else if (getpid() == 1 && span_is(role, POD_LOCK))
        r = pod_network_lock(words + 1, &error);
    else if (getpid() == 1 && span_is(role, POD_SIDECAR) && (r = become_init(&error)) == 0)
        r = run_sidecar(&error);
    else if (getpid() == 1 && span_is(role, POD_GUEST) && (r = become_init(&error)) == 0)
        r = run_guest(place, &error);
    if (r == 0)
        return EXIT_SUCCESS;
    dprintf(STDERR_FILENO, "%s\n", error.message);
    return span_is(role, POD_LOCK) ? POD_CANNOT_LOCK : EXIT_FAILURE;
}
