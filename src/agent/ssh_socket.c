#include "agent/ssh_socket.h"

#include "base/fd.h"
#include "proto/ssh_files.h"

#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#define OUT_OF_DESCRIPTORS_PAUSE_MS 10

static int listener_fd = -1;
static uint32_t next_id; /* 0 until the keeper has given one, and connections wait in the queue meanwhile */
static poller_slot slot;

/* The guest's own path to the folder is read-only. */
static int make_listener(void)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct sockaddr_un address = { .sun_family = AF_UNIX };

    snprintf(address.sun_path, sizeof(address.sun_path), "%s/" GUEST_FILE_SSH_SOCKET, fd_path(AGENT_FILES_FD).text);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        fchmodat(AGENT_FILES_FD, GUEST_FILE_SSH_SOCKET, 0666, 0) < 0 || listen(fd, SOMAXCONN) < 0)
        return -errno;
    listener_fd = fd_take(&fd);
    return 0;
}

int ssh_socket_offer(uint32_t id)
{
    next_id = id;
    return ssh_socket_exists() ? 0 : make_listener();
}

bool ssh_socket_exists(void)
{
    return listener_fd >= 0;
}

void ssh_socket_watch(struct poller *poller)
{
    slot = next_id ? poller_add(poller, listener_fd, POLLIN) : 0;
}

void ssh_socket_attend(struct channel *channel, const struct poller *poller)
{
    if (!poller_ready(poller, slot))
        return;

    int fd = accept4(listener_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0 && errno_is_scarcity(errno))
        poll(NULL, 0, OUT_OF_DESCRIPTORS_PAUSE_MS);
    if (fd < 0 || channel_add_socket(channel, next_id + 1, next_id, fd) < 0)
        return;
    channel_send(channel, FRAME_SSH_CALLED, next_id, SPAN(""));
    next_id = 0;
}
