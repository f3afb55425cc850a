#include "backend/kubernetes/guest/probe.h"

#include "backend/kubernetes/protocol.h"
#include "base/clock.h"
#include "base/fd.h"
#include "net/capture.h"

#include <stdio.h>
#include <sys/socket.h>

#define PORT 4004
#define KUBELET_PORT 10250
#define DNS_PORT 53
#define PATIENCE_MS 1500 /* time for a second SYN */
#define TARGETS_MAX 16

struct probe_targets {
    struct pollfd polls[TARGETS_MAX];
    const char *names[TARGETS_MAX];
    size_t count;
    int failure;
};

static int listen_on(const char *address)
{
    struct endpoint endpoint = { .port = PORT };
    union socket_address at;

    address_parse(span_of(address), &endpoint.address);

    socklen_t len = endpoint_to_socket(&endpoint, &at);
    AUTO_CLOSE int fd = socket(at.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, &at.any, len) < 0 || listen(fd, SOMAXCONN) < 0)
        return -errno;
    return fd_take(&fd);
}

int probe_listen(void)
{
    int fd = listen_on("::");

    return fd < 0 ? listen_on("0.0.0.0") : fd;
}

static void targets_close(struct probe_targets *targets)
{
    while (targets->count)
        fd_close(&targets->polls[--targets->count].fd);
}

static void dial(struct probe_targets *targets, const char *name, struct span address, uint16_t port)
{
    struct endpoint endpoint = { .port = port };
    union socket_address at;

    if (!address_parse(address, &endpoint.address) || targets->count == TARGETS_MAX) {
        targets->failure = -EINVAL;
        return;
    }

    socklen_t len = endpoint_to_socket(&endpoint, &at);
    AUTO_CLOSE int fd = socket(at.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0) {
        targets->failure = -errno;
    } else if (connect(fd, &at.any, len) == 0 || errno == EINPROGRESS) {
        targets->names[targets->count] = name;
        targets->polls[targets->count++] = (struct pollfd){ fd_take(&fd), POLLOUT, 0 };
    }
}

/* The name of a target that answers, or NULL. */
static const char *await_answer(struct probe_targets *targets)
{
    uint64_t deadline_ms = clock_now_ms() + PATIENCE_MS;

    for (size_t waiting = targets->count; waiting && !clock_is_due(deadline_ms);) {
        poll(targets->polls, targets->count, PATIENCE_MS);
        for (size_t i = 0; i < targets->count; i++) {
            if (targets->polls[i].revents == POLLOUT)
                return targets->names[i];
            if (targets->polls[i].revents) {
                fd_close(&targets->polls[i].fd);
                waiting--;
            }
        }
    }
    return NULL;
}

/* A network plug-in may let every pod reach the API server and the cluster's DNS, whatever the policy. */
static void dial_services(struct probe_targets *targets)
{
    AUTO_BUF struct buf text = { 0 };
    uint64_t port;

    if (span_to_number(span_of(getenv("KUBERNETES_SERVICE_PORT")), UINT16_MAX, &port))
        dial(targets, "the API server", span_of(getenv("KUBERNETES_SERVICE_HOST")), (uint16_t)port);

    int r = file_read(AT_FDCWD, "/etc/resolv.conf", &text, 64 * KIB);
    if (r < 0)
        targets->failure = r;
    FOR_EACH_PART (line, buf_span(&text), '\n')
        if (span_eat(&line, "nameserver ") && !span_is(line, "127.0.0.1"))
            dial(targets, "the cluster's DNS", span_trim(line), DNS_PORT);
}

int probe_dial(char *const *words, struct error *error)
{
    AUTO(targets_close) struct probe_targets targets = { 0 };
    bool is_node = false;

    /* The other pod dials this one, and must not mistake a listener that has gone for an enforced policy. */
    dial(&targets, "", SPAN("127.0.0.1"), PORT);
    if (!await_answer(&targets))
        return error_set(error, -ECONNREFUSED, "probe the network");
    targets_close(&targets);
    for (; *words; words++) {
        if (strcmp(*words, POD_DIAL_NODE) != 0)
            dial(&targets, is_node ? "its node" : POD_REACHED, span_of(*words), is_node ? KUBELET_PORT : PORT);
        else
            is_node = true;
    }
    if (is_node)
        dial_services(&targets);

    const char *name = await_answer(&targets);
    int r = targets.failure ? targets.failure : fd_write_all(STDOUT_FILENO, span_of(name ? name : POD_BLOCKED));
    return r < 0 ? error_set(error, r, "probe the network") : 0;
}
