#include "gateway/dns/resolver.h"

#include "base/clock.h"

#include <ares.h>

#define FIRST_TRY_MS 1500
#define TRIES 2
/* Long enough that a client's A and AAAA queries share one answer, and no longer than records commonly last. */
#define KEEP_MIN_MS 1000
#define KEEP_MAX_MS 60000

struct entry {
    struct name name;
    struct resolution resolution;
    bool is_pending;
    uint64_t expiry_ms;
    LIST_HEAD(, resolver_wait) waits;
};

struct watched_socket {
    LIST_ENTRY(watched_socket) entry;
    struct event *event;
};

struct resolver {
    struct event_base *base;
    ares_channel channel;
    struct event *timer;
    LIST_HEAD(, watched_socket) sockets;
    struct entry *entries[LIMIT_LOOKUPS];
};

static void arm_timer(struct resolver *resolver)
{
    struct timeval wait;

    if (ares_timeout(resolver->channel, NULL, &wait))
        event_add(resolver->timer, &wait);
}

static void on_event(evutil_socket_t fd, short what, void *context)
{
    struct resolver *resolver = context;

    ares_process_fd(resolver->channel, what & EV_READ ? fd : ARES_SOCKET_BAD, what & EV_WRITE ? fd : ARES_SOCKET_BAD);
    arm_timer(resolver);
}

static void on_socket_state(void *context, ares_socket_t fd, int readable, int writable)
{
    struct resolver *resolver = context;
    struct watched_socket *watched = LIST_FIRST(&resolver->sockets);

    while (watched && event_get_fd(watched->event) != fd)
        watched = LIST_NEXT(watched, entry);
    if (watched) {
        LIST_REMOVE(watched, entry);
        event_free(watched->event);
        free(watched);
    }
    if (!(readable || writable) || !(watched = malloc(sizeof(*watched))))
        return;
    short what = (short)(EV_PERSIST | (readable ? EV_READ : 0) | (writable ? EV_WRITE : 0));
    watched->event = event_new(resolver->base, fd, what, on_event, resolver);
    if (!watched->event) {
        free(watched);
        return;
    }
    event_add(watched->event, NULL);
    LIST_INSERT_HEAD(&resolver->sockets, watched, entry);
}

int resolver_new(struct event_base *base, struct resolver **out, struct error *error)
{
    AUTO_FREE struct resolver *resolver = calloc(1, sizeof(*resolver));
    struct ares_options options = {
        .timeout = FIRST_TRY_MS,
        .tries = TRIES,
        .sock_state_cb = on_socket_state,
        .sock_state_cb_data = resolver,
    };

    if (!resolver)
        return error_memory(error);
    resolver->base = base;
    int status =
        ares_init_options(&resolver->channel, &options, ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_SOCK_STATE_CB);
    if (status != ARES_SUCCESS)
        return error_refuse(error, "cannot set up name resolution (%s); check /etc/resolv.conf", ares_strerror(status));
    if (!(resolver->timer = evtimer_new(base, on_event, resolver)))
        return error_memory(error);
    *out = TAKE(resolver);
    return 0;
}

void resolver_cancel(struct resolver_wait *wait)
{
    if (wait->is_waiting)
        LIST_REMOVE(wait, entry);
    wait->is_waiting = false;
}

static void on_answer(void *context, int status, int timeouts, struct ares_addrinfo *info)
{
    struct entry *entry = context;
    struct resolution *resolution = &entry->resolution;
    uint64_t keep_ms = KEEP_MAX_MS;
    size_t of_family[2] = { 0 };

    (void)timeouts;
    resolution->count = 0;
    for (const struct ares_addrinfo_node *node = info ? info->nodes : NULL; node; node = node->ai_next) {
        struct endpoint endpoint;

        if (endpoint_from_socket(node->ai_addr, &endpoint) &&
            of_family[address_is_v4(&endpoint.address)]++ < RESOLVER_MAX_ADDRESSES / 2)
            resolution->addresses[resolution->count++] = endpoint.address;
        keep_ms = MIN(keep_ms, (uint64_t)MAX(node->ai_ttl, 0) * 1000);
    }
    if (info)
        ares_freeaddrinfo(info);
    resolution->status = resolution->count ? RESOLVED
                         : status == ARES_SUCCESS || status == ARES_ENOTFOUND || status == ARES_ENODATA
                             ? RESOLVED_NO_SUCH_NAME
                             : RESOLVED_NO_ANSWER;
    entry->expiry_ms = clock_now_ms() + (resolution->count ? MAX(keep_ms, KEEP_MIN_MS) : KEEP_MIN_MS);

    /* Still pending, so that a look-up that a waiter starts cannot take this entry over. */
    for (struct resolver_wait *wait; (wait = LIST_FIRST(&entry->waits));) {
        resolver_cancel(wait);
        wait->done(wait->context, resolution);
    }
    entry->is_pending = false;
}

/* The name's own entry, else an unused one, else the one that is nearest to expiry. */
static struct entry *find_entry(struct resolver *resolver, const struct name *name)
{
    struct entry *spare = NULL;

    for (size_t i = 0; i < LIMIT_LOOKUPS; i++) {
        struct entry *entry = resolver->entries[i];

        if (!entry)
            return resolver->entries[i] = calloc(1, sizeof(*entry));
        if (name_equal(&entry->name, name))
            return entry;
        if (!entry->is_pending && (!spare || entry->expiry_ms < spare->expiry_ms))
            spare = entry;
    }
    if (spare)
        spare->expiry_ms = 0;
    return spare;
}

void resolver_ask(struct resolver *resolver, const struct name *name, struct resolver_wait *wait)
{
    static const struct ares_addrinfo_hints hints = { .ai_flags = ARES_AI_NOSORT, .ai_socktype = SOCK_STREAM };
    struct entry *entry = find_entry(resolver, name);

    if (!entry || (!entry->is_pending && clock_now_ms() < entry->expiry_ms)) {
        struct resolution known = entry ? entry->resolution : (struct resolution){ .status = RESOLVED_BUSY };

        wait->done(wait->context, &known);
        return;
    }
    LIST_INSERT_HEAD(&entry->waits, wait, entry);
    wait->is_waiting = true;
    if (entry->is_pending)
        return;
    entry->name = *name;
    entry->is_pending = true;
    ares_getaddrinfo(resolver->channel, entry->name.text, NULL, &hints, on_answer, entry);
    arm_timer(resolver);
}
