#include "backend/kubernetes/guest/pod.h"

#include "backend/agent_main.h"
#include "backend/kubernetes/guest/network_lock.h"
#include "backend/kubernetes/guest/probe.h"
#include "backend/kubernetes/guest/sidecar.h"
#include "base/fd.h"

#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#define CONNECT_RETRY_MS 5
#define CONNECT_MAX_TRIES 12000
#define MEMORY_COUNTERS_V1 "/sys/fs/cgroup/memory/memory.oom_control"
#define MEMORY_COUNTERS_V2 "/sys/fs/cgroup/memory.events"

static socklen_t name_socket(const char *name, struct sockaddr_un *out)
{
    *out = (struct sockaddr_un){ .sun_family = AF_UNIX };
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 +
                       (size_t)snprintf(out->sun_path + 1, sizeof(out->sun_path) - 1, "hushbox-%s", name));
}

int pod_connect(const char *name)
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

static void end_if_from_outside(int number, siginfo_t *info, void *context)
{
    int saved_errno = errno;

    (void)context;
    /* Once there is a channel, closing it makes the agent end in good order. */
    if (getpid() != 1 || (info->si_pid == 0 && shutdown(AGENT_CHANNEL_FD, SHUT_RDWR) < 0))
        _exit(128 + number);
    errno = saved_errno;
}

static void await_end(int fd)
{
    char byte;

    signal(SIGTERM, SIG_IGN);
    while (read(fd, &byte, 1) > 0)
        continue;
}

/* An init gets only the signals that it handles. */
static int become_init(struct error *error)
{
    const struct sigaction action = { .sa_sigaction = end_if_from_outside, .sa_flags = SA_SIGINFO | SA_RESTART };

    if (dup2(STDIN_FILENO, AGENT_CHANNEL_FD) < 0 || dup2(STDIN_FILENO, AGENT_FILES_FD) < 0)
        return error_set(error, -errno, "set descriptors aside");
    return sigaction(SIGTERM, &action, NULL);
}

static int run_sidecar(struct error *error)
{
    AUTO_CLOSE int probe_fd = probe_listen();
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
    /* The kubelet names the API server even without service links. */
    for (char **entry = environ; *entry; entry++)
        if (!span_starts(span_of(*entry), "KUBERNETES_"))
            strv_add(&facts.variables, span_of(*entry));
    pod_put_facts(&body, &facts);
    return body.failed || facts.variables.failed ? -ENOMEM : message_send(sidecar_fd, 0, buf_span(&body), &root_fd, 1);
}

static int take_descriptors(int sidecar_fd)
{
    AUTO_MESSAGE struct message message = { 0 };
    int r = message_receive(sidecar_fd, &message);

    if (r < 0 || message.fd_count != 2)
        return r < 0 ? r : -EPROTO;
    return dup2(message.fds[0], AGENT_CHANNEL_FD) < 0 || dup2(message.fds[1], AGENT_FILES_FD) < 0 ? -errno : 0;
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
    /*
     * The shutdown tells the sidecar that no file changes any more. The files may go as soon as this container has
     * ended.
     */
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
        r = sidecar_run(words[1], &error);
    else if (span_is(role, POD_DIAL) && words[1])
        r = probe_dial(words + 1, &error);
    else if (getpid() == 1 && span_is(role, POD_LOCK))
        r = pod_lock_network(words + 1, &error);
    else if (getpid() == 1 && span_is(role, POD_SIDECAR) && (r = become_init(&error)) == 0)
        r = run_sidecar(&error);
    else if (getpid() == 1 && span_is(role, POD_GUEST) && (r = become_init(&error)) == 0)
        r = run_guest(place, &error);
    if (r == 0)
        return EXIT_SUCCESS;
    dprintf(STDERR_FILENO, "%s\n", error.message);
    return span_is(role, POD_LOCK) ? POD_CANNOT_LOCK : EXIT_FAILURE;
}
