/*
 * The gateway: the guest's only way out, and the only process that keeps brokered secrets. It parses what guests and
 * servers send, so it confines itself before it takes their sockets.
 */
#include "base/fd.h"
#include "base/process.h"
#include "gateway/confine.h"
#include "gateway/dns/pins.h"
#include "gateway/dns/resolver.h"
#include "gateway/finish.h"
#include "gateway/listener.h"
#include "gateway/report.h"
#include "gateway/tls/tls.h"
#include "gateway/update.h"
#include "spec/own_addresses.h"
#include "spec/public_suffix.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>

/* For pipes, datagram flows, look-ups and the listeners. */
#define RESERVED_FDS (LIMIT_UDP_FLOWS + LIMIT_DNS_CONNECTIONS + CAPTURE_MAX_SOCKETS + 128)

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

    /* What cannot be received has no version, and is refused for that. */
    if (message_receive(PROCESS_CONTROL_FD, &message) < 0)
        message_free(&message);
    if ((r = gateway_start_get(&message, &gateway->spec, &request, error)) < 0 ||
        (r = prepare(gateway, request.audit_fd, error)) < 0)
        return r;

    bool needs_trust = spec_needs_trust_files(&gateway->spec);
    if (needs_trust && (r = roots_read(&gateway->spec, &roots, error)) < 0)
        return r;

    /* No file can be opened after this, and nothing of a guest's or a server's has been read before it. */
    r = gateway_confine(request.id, error);
    if (r < 0)
        return r;

    if (!needs_trust)
        return 0;
    if ((r = tls_new(&roots, &gateway->tls, &trust, error)) < 0)
        return r;
    return message_send(PROCESS_CONTROL_FD, GATEWAY_TRUST, buf_span(&trust), NULL, 0);
}

static int serve_sockets(struct gateway *gateway, struct message *message)
{
    int r = capture_take(message, &gateway->capture);

    gateway->is_explicit_proxy = gateway->capture.redirect_errno != 0;
    return r < 0 ? r : listener_start(gateway);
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

static void on_keeper(evutil_socket_t fd, short what, void *context)
{
    /* Room for the next file that the keeper sends, however many connections the guest has made. */
    static int spare_fd = -1;
    struct gateway *gateway = context;
    AUTO_MESSAGE struct message message = { 0 };
    struct error error;
    uint32_t patience;

    (void)what;
    fd_close(&spare_fd);
    if (message_receive(fd, &message) < 0)
        finish_begin(gateway, PATIENCE_NONE);
    else if (message.type == GATEWAY_FINISH)
        finish_begin(gateway,
                     number32_get(buf_span(&message.body), PATIENCE_FULL, &patience) < 0 ? PATIENCE_NONE : patience);
    else if (message.type == GATEWAY_OPENED)
        take_file(gateway, &message);
    else if (message.type == GATEWAY_REPEAT)
        report_repeat(gateway);
    else if (message.type == GATEWAY_UPDATE && update_apply(gateway, buf_span(&message.body), &error) < 0)
        report_fatal(error.message);
    else if (message.type == GATEWAY_UPDATE)
        message_send(fd, GATEWAY_UPDATED, SPAN(""), NULL, 0);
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
