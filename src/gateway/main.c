/*
 * The gateway: the guest's only way out, and the only process that keeps brokered secrets. It parses what guests and
 * servers send, so it confines itself before it takes their sockets.
 */
#include "base/fd.h"
#include "base/process.h"
#include "credential/foreign/known.h"
#include "gateway/confine.h"
#include "gateway/dns/pins.h"
#include "gateway/dns/resolver.h"
#include "gateway/dns/server.h"
#include "gateway/finish.h"
#include "gateway/flow.h"
#include "gateway/login/refresh.h"
#include "gateway/report.h"
#include "gateway/ssh_filter.h"
#include "gateway/tls/tls.h"
#include "gateway/udp.h"
#include "gateway/update.h"
#include "net/capture.h"
#include "spec/own_addresses.h"
#include "spec/public_suffix.h"

#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>

/* For pipes, datagram flows, look-ups and the listeners. */
#define RESERVED_FDS (LIMIT_UDP_FLOWS + LIMIT_DNS_CONNECTIONS + CAPTURE_MAX_SOCKETS + 128)

#define ARRIVALS_PER_TURN 64
#define SCARCITY_PAUSE_MS 10

/* Each connection takes two descriptors, and up to three while it is being dialled. */
static size_t make_room_for_connections(void)
{
    uint64_t limit = fd_raise_limit();

    return MIN(LIMIT_CONNECTIONS, (limit - MIN(limit / 4, RESERVED_FDS)) / 2);
}

static int prepare(struct gateway *gateway, int audit_fd, struct error *error)
{
    struct event_config *config = event_config_new();
    int r;

    if (config && event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV) == 0 &&
        event_config_require_features(config, EV_FEATURE_ET) == 0)
        gateway->base = event_base_new_with_config(config);
    if (config)
        event_config_free(config);
    gateway->max_connections = make_room_for_connections();
    if (!gateway->base || !(gateway->report = report_new(gateway->base, audit_fd)) || !(gateway->pins = pins_new()))
        return error_memory(error);
    if ((r = own_addresses_refresh(&gateway->spec.policy.ranges)) < 0)
        return error_set(error, r, "list this host's addresses");
    if ((r = update_scrubber(gateway)) < 0)
        return error_set(error, r, "lock the secrets in memory; raise the limit that 'ulimit -l' shows");
    refresh_meet_logins(gateway);
    if (gateway_has_proxy(gateway) && (r = public_suffix_load(error)) < 0)
        return r;
    return resolver_new(gateway->base, &gateway->resolver, error);
}

static int start(struct gateway *gateway, struct error *error)
{
    AUTO_MESSAGE struct message message = { 0 };
    AUTO(roots_free) struct roots roots = { 0 };
    AUTO_BUF struct buf trust = { 0 };
    struct gateway_start request;
    int r;

    /* A failed receive leaves an empty message, which gateway_start_get() refuses for having no version. */
    if (message_receive(PROCESS_CONTROL_FD, &message) < 0)
        message_free(&message);
    if ((r = gateway_start_get(&message, &gateway->spec, &request, error)) < 0 ||
        (r = prepare(gateway, request.audit_fd, error)) < 0)
        return r;

    bool needs_trust = spec_needs_trust_files(&gateway->spec);
    if (needs_trust && (r = roots_read(&gateway->spec, &roots, error)) < 0)
        return r;

    /* The gateway is confined after its last open of a file, and before it reads from any guest or server. */
    r = gateway_confine(request.id, error);
    if (r < 0)
        return r;

    if (!needs_trust)
        return 0;
    if ((r = tls_new(&roots, &gateway->tls, &trust, error)) < 0)
        return r;
    return message_send(PROCESS_CONTROL_FD, GATEWAY_TRUST, buf_span(&trust), NULL, 0);
}

static struct listener {
    struct gateway *gateway;
    size_t index;
    struct event *readable;
} listeners[CAPTURE_MAX_SOCKETS];

static char datagram[TUNNEL_PACKET_BUFFER_BYTES];

static void take_connection(struct gateway *gateway, const struct tunnel_packet *tunnel_packet, int fd)
{
    if (tunnel_packet->role == SOCKET_DNS_TCP) {
        dns_server_take_connection(gateway, fd);
        return;
    }

    struct connection *connection = connection_new(gateway, fd, tunnel_packet->id);
    if (!connection)
        return;
    if (tunnel_packet->role == SOCKET_HOST_TCP) {
        connection->destination = destination_of_host(tunnel_packet->dialled.port, false);
        flow_start(connection);
    } else if (gateway->is_explicit_proxy) {
        flow_start_as_proxy(connection);
    } else {
        destination_resolve(gateway, &tunnel_packet->dialled, false, &connection->destination);
        flow_start(connection);
    }
}

static void take_datagram(struct gateway *gateway, const struct tunnel_packet *tunnel_packet)
{
    (tunnel_packet->role == SOCKET_DNS_UDP ? dns_server_take_datagram : udp_take)(gateway, tunnel_packet);
}

/* accept_one(), receive_one() and unpack_one() return whether more arrivals may be waiting. */

static bool accept_one(const struct listener *listener)
{
    struct tunnel_packet tunnel_packet;
    int fd = capture_accept(&listener->gateway->capture, listener->index, &tunnel_packet);

    if (errno_is_scarcity(-fd)) {
        (fd == -ENOMEM ? report_no_memory : report_no_descriptors)(listener->gateway);
        poll(NULL, 0, SCARCITY_PAUSE_MS);
    }
    if (fd >= 0)
        take_connection(listener->gateway, &tunnel_packet, fd);
    return fd >= 0;
}

static bool receive_one(const struct listener *listener)
{
    struct tunnel_packet tunnel_packet;
    int r = capture_receive(&listener->gateway->capture, listener->index, datagram, &tunnel_packet);

    if (r == 0)
        take_datagram(listener->gateway, &tunnel_packet);
    else if (r == -ENOENT)
        report_limit(listener->gateway, "blocked a datagram, as conntrack does not say where it was going; load the "
                                        "module nf_conntrack_netlink");
    return r != -EAGAIN;
}

static bool unpack_one(const struct listener *listener)
{
    AUTO_CLOSE int fd = -1;
    struct tunnel_packet tunnel_packet;
    int r = tunnel_packet_receive(listener->gateway->capture.fds[listener->index], datagram, &tunnel_packet, &fd);

    if (r == -EPIPE)
        event_del(listener->readable);
    else if (r == 0 && role_is_datagram(tunnel_packet.role))
        take_datagram(listener->gateway, &tunnel_packet);
    else if (r == 0 && fd >= 0)
        take_connection(listener->gateway, &tunnel_packet, fd_take(&fd));
    else if (r == 0)
        report_no_descriptors(listener->gateway);
    return r == 0;
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    const struct listener *listener = context;
    enum socket_role role = listener->gateway->capture.roles[listener->index];
    bool (*take_one)(const struct listener *) = role == SOCKET_TUNNEL  ? unpack_one
                                                : role_is_stream(role) ? accept_one
                                                                       : receive_one;

    (void)fd, (void)what;
    for (int i = 0; i < ARRIVALS_PER_TURN && take_one(listener); i++)
        continue;
}

/*
 * The hop to the guest is a loopback, which loses nothing. A host's default may be BBR, whose pacing would cost a timer
 * for each packet there. Connections inherit this, and every kernel has Reno.
 */
static void stop_pacing(int listener_fd)
{
    setsockopt(listener_fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
}

/* Takes the guest's connections and datagrams off its sockets, and hands each to the part that deals with it. */
static int serve_sockets(struct gateway *gateway, struct message *message)
{
    struct capture *capture = &gateway->capture;
    int r = capture_take(message, capture);

    if (r < 0)
        return r;
    gateway->is_explicit_proxy = capture->redirect_errno != 0;
    for (size_t i = 0; i < capture->count; i++) {
        if (!capture_has_traffic(capture, i))
            continue;
        if (role_is_stream(capture->roles[i]))
            stop_pacing(capture->fds[i]);
        listeners[i] = (struct listener){
            gateway, i, event_new(gateway->base, capture->fds[i], EV_READ | EV_PERSIST, on_readable, &listeners[i])
        };
        if (!listeners[i].readable || event_add(listeners[i].readable, NULL) < 0)
            return -ENOMEM;
    }
    return 0;
}

static void take_file(struct gateway *gateway, struct message *message)
{
    struct gateway_opened opened;

    if (gateway_opened_get(message, &opened) < 0)
        return;
    if (opened.which == FILE_AUDIT) {
        report_take_audit_file(gateway, opened.fd, opened.failure);
    } else {
        gateway->dns_silent_until_ms = 0;
        resolver_take_file(gateway->resolver, opened.which, opened.fd);
    }
}

static void take_update(struct gateway *gateway, struct span body)
{
    struct error error;

    if (update_apply(gateway, body, &error) < 0)
        report_fatal(error.message);
    refresh_meet_logins(gateway);
    message_send(PROCESS_CONTROL_FD, GATEWAY_UPDATED, SPAN(""), NULL, 0);
}

static void on_keeper(evutil_socket_t fd, short what, void *context)
{
    /* Reserves a descriptor for the next file that the keeper sends, however many connections the guest has. */
    static int spare_fd = -1;
    struct gateway *gateway = context;
    AUTO_MESSAGE struct message message = { 0 };
    uint32_t patience;

    (void)what;
    fd_close(&spare_fd);

    int r = message_receive(fd, &message);
    if (r == -EMFILE)
        report_fatal("the gateway has too many open files; raise the limit that 'ulimit -n' shows");
    else if (r < 0)
        finish_begin(gateway, PATIENCE_NONE);
    else if (message.type == GATEWAY_FINISH)
        finish_begin(gateway,
                     number32_get(buf_span(&message.body), PATIENCE_FULL, &patience) < 0 ? PATIENCE_NONE : patience);
    else if (message.type == GATEWAY_OPENED)
        take_file(gateway, &message);
    else if (message.type == GATEWAY_GIVEN)
        foreign_take_given(buf_span(&message.body));
    else if (message.type == GATEWAY_SSH_CLIENT)
        ssh_filter_take(gateway, message_take_fd(&message, 0), message_take_fd(&message, 1));
    else if (message.type == GATEWAY_LOGIN_ANSWER)
        refresh_take_answer(buf_span(&message.body));
    else if (message.type == GATEWAY_REPEAT)
        report_repeat(gateway);
    else if (message.type == GATEWAY_UPDATE)
        take_update(gateway, buf_span(&message.body));
    else if (message.type != GATEWAY_LISTEN || serve_sockets(gateway, &message) < 0)
        report_fatal("the gateway cannot take the guest's sockets; raise the limit that 'ulimit -n' shows");
    spare_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

int main(void)
{
    static struct gateway gateway;
    struct error error = { "" };

    if (prctl(PR_SET_DUMPABLE, 0) < 0)
        return EXIT_FAILURE;
    signal(SIGPIPE, SIG_IGN);
    if (start(&gateway, &error) < 0)
        report_fatal(error.message);

    struct event *keeper = event_new(gateway.base, PROCESS_CONTROL_FD, EV_READ | EV_PERSIST, on_keeper, &gateway);
    if (!keeper || event_add(keeper, NULL) < 0 || event_base_dispatch(gateway.base) < 0)
        report_fatal("the gateway's event loop failed; the host may be short of memory");
    finish_run(&gateway);
    report_finish(&gateway);
}
