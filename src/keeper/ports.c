#include "keeper/ports.h"

#include "keeper/sandbox.h"

#include <netinet/tcp.h>
#include <sys/socket.h>

#define MAX_PORT_CONNECTIONS 1024

static int listen_at(const struct spec_port *port, struct endpoint *bound)
{
    union socket_address at;
    socklen_t len = endpoint_to_socket(&port->host, &at);
    AUTO_CLOSE int fd = socket(at.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    int on = 1;

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on)) < 0 || bind(fd, &at.any, len) < 0 ||
        listen(fd, SOMAXCONN) < 0 || getsockname(fd, &at.any, &len) < 0)
        return -errno;
    endpoint_from_socket(&at.any, bound);
    return fd_take(&fd);
}

int ports_listen(struct sandbox *sandbox, struct error *error)
{
    FOR_EACH (const struct spec_port, port, sandbox->spec->ports, sandbox->spec->port_count) {
        struct address_text host = address_host_text(&port->host.address);
        struct endpoint bound = { 0 };
        int r = fds_add(&sandbox->ports.listeners, listen_at(port, &bound));

        if (r < 0)
            return error_set(error, r, "publish on %s:%u; choose another port, or write -p %u for any that is free",
                             host.text, port->host.port, port->guest);
        strv_printf(&sandbox->records.status.ports, "%s:%u:%u", host.text, bound.port, port->guest);
        if (port->host.port == 0)
            strv_printf(&sandbox->guest.notices, "the guest's port %u is at %s:%u", port->guest, host.text, bound.port);
    }
    return 0;
}

static bool has_room(const struct ports *ports)
{
    return ports->connection_count < MAX_PORT_CONNECTIONS;
}

/* At the limit, connections wait in the listeners' queues. */
static void watch(struct sandbox *sandbox)
{
    struct ports *ports = &sandbox->ports;

    ports->first_slot = has_room(ports) ? sandbox->poller.count + 1 : 0;
    for (size_t i = 0; i < ports->listeners.count && has_room(ports); i++)
        poller_add(&sandbox->poller, ports->listeners.items[i], POLLIN);
}

static bool accept_one(struct sandbox *sandbox, size_t index)
{
    struct ports *ports = &sandbox->ports;
    AUTO_CLOSE int fd = accept4(ports->listeners.items[index], NULL, NULL, SOCK_CLOEXEC);
    AUTO_BUF struct buf body = { 0 };

    if (fd < 0 && errno_is_scarcity(errno))
        poll(NULL, 0, LOOP_CROWDED_PAUSE_MS);

    uint32_t *id = fd < 0 ? NULL : APPEND(ports->connections, ports->connection_count);
    if (!id)
        return false;
    *id = guest_link_next_id(sandbox);
    frame_connect_put(&body,
                      &(struct frame_connect){ sandbox->spec->ports[index].guest, sandbox->spec->storage.has_root });
    if (channel_add_socket(&sandbox->channel, *id, *id + 1, fd_take(&fd)) < 0)
        return false;
    channel_send_buf(&sandbox->channel, FRAME_CONNECT, *id, &body);
    return true;
}

static void attend(struct sandbox *sandbox)
{
    struct ports *ports = &sandbox->ports;

    for (size_t i = 0; i < ports->listeners.count && ports->first_slot; i++)
        while (poller_ready(&sandbox->poller, ports->first_slot + i) && has_room(ports) && accept_one(sandbox, i))
            continue;
    for (size_t i = ports->connection_count; i--;)
        if (!channel_has_stream(&sandbox->channel, ports->connections[i]) &&
            !channel_has_stream(&sandbox->channel, ports->connections[i] + 1))
            ports->connections[i] = ports->connections[--ports->connection_count];
}

void ports_close(struct sandbox *sandbox)
{
    struct ports *ports = &sandbox->ports;

    for (size_t i = 0; i < ports->connection_count; i++) {
        channel_drop_stream(&sandbox->channel, ports->connections[i]);
        channel_drop_stream(&sandbox->channel, ports->connections[i] + 1);
    }
    fds_free(&ports->listeners);
    free(ports->connections);
    *ports = (struct ports){ 0 };
}

const struct loop_part ports_part = { .until = LIFE_FLUSHING, .watch = watch, .attend = attend, .close = ports_close };
