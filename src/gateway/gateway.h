/* The state that the parts of the gateway share. The gateway has one thread and one event loop. */
#pragma once

#include "gateway/limits.h"
#include "net/capture.h"
#include "proto/gateway_messages.h"
#include "spec/spec.h"

#include <event2/event.h>
#include <sys/queue.h>

struct gateway {
    struct spec spec;
    struct event_base *base;
    struct report *report;
    struct resolver *resolver;
    struct pins *pins;
    struct tls *tls;               /* NULL if nothing is ever terminated */
    struct replacer *scrubber;     /* NULL if there is nothing to scrub */
    struct replacer *placeholders; /* finds placeholders; NULL until update_find_placeholders() */
    struct event *liveness_timer;
    struct capture capture;
    bool is_explicit_proxy;

    LIST_HEAD(, connection) connections;
    size_t connection_count, max_connections;
    size_t undelivered_count; /* connections that may still hold something that the guest sent */
    bool finishing, guest_has_ended;
    enum gateway_patience patience;

    uint64_t own_addresses_read_ms;
    uint64_t dns_silent_until_ms;
};

/* policy_decide(), after refreshing the host's own addresses and noting if a proxied name may be an intranet's. */
struct decision gateway_decide(struct gateway *gateway, const struct query *query);

static inline bool gateway_has_proxy(const struct gateway *gateway)
{
    return gateway->spec.proxies[PROXY_FOR_TLS].is_set || gateway->spec.proxies[PROXY_FOR_HTTP].is_set;
}

/* event_add() with a timeout, and an event_free() that takes NULL and leaves NULL. */
void event_add_ms(struct event *event, uint64_t timeout_ms);
void event_drop(struct event **event);
/* Adds or deletes the event, unless it already is as wanted. */
void event_want(struct event *event, bool wanted);
