#include "gateway/connection.h"

#include "base/fd.h"
#include "gateway/report.h"

#include <netinet/tcp.h>

#define KEEPALIVE_IDLE_SECONDS 60

static void close_socket(int *fd, bool reset)
{
    struct linger at_once = { .l_onoff = 1 };

    if (*fd >= 0 && reset)
        setsockopt(*fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
    fd_close(fd);
}

void connection_tune_socket(int fd)
{
    int on = 1, idle = KEEPALIVE_IDLE_SECONDS;

    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle, sizeof(idle));
}

struct connection *connection_new(struct gateway *gateway, int guest_fd)
{
    bool has_room = gateway->connection_count < gateway->max_connections;
    struct connection *connection = has_room ? calloc(1, sizeof(*connection)) : NULL;

    if (!connection) {
        report_limit(gateway, "refused a connection: %zu are open, which is the limit; close some",
                     gateway->max_connections);
        close_socket(&guest_fd, true);
        return NULL;
    }
    connection->gateway = gateway;
    connection->guest_fd = guest_fd;
    connection->server_fd = -1;
    connection_tune_socket(guest_fd);
    LIST_INSERT_HEAD(&gateway->connections, connection, entry);
    gateway->connection_count++;
    gateway->undelivered_count++;
    return connection;
}

void connection_mark_delivered(struct connection *connection)
{
    struct gateway *gateway = connection->gateway;

    if (connection->is_delivered)
        return;
    connection->is_delivered = true;
    if (--gateway->undelivered_count == 0 && gateway->finishing)
        event_base_loopexit(gateway->base, NULL);
}

void connection_count_sent(struct connection *connection, size_t bytes)
{
    connection->sent_bytes += bytes;
    connection->gateway->progress += bytes;
}

void connection_close(struct connection *connection, bool reset)
{
    report_close(connection);
    close_socket(&connection->guest_fd, reset);
    close_socket(&connection->server_fd, reset);
    connection_mark_delivered(connection);
    LIST_REMOVE(connection, entry);
    connection->gateway->connection_count--;
    free(connection);
}
