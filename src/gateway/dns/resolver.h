/* Resolves names as the host does: its hosts file, search list and servers. It knows nothing of policy. */
#pragma once

#include "gateway/gateway.h"

#define RESOLVER_MAX_ADDRESSES 16

struct resolution {
    enum {
        RESOLVED,
        RESOLVED_NO_SUCH_NAME,
        RESOLVED_NO_ANSWER,
        RESOLVED_BUSY
    } status;
    struct address addresses[RESOLVER_MAX_ADDRESSES];
    size_t count;
};

/* The caller's memory, zeroed but for these two. */
struct resolver_wait {
    void (*done)(void *context, const struct resolution *resolution);
    void *context;
    LIST_ENTRY(resolver_wait) entry;
    bool is_waiting;
};

int resolver_new(struct event_base *base, struct resolver **out, struct error *error);
/* Calls `done` once, perhaps before it returns, unless the wait is cancelled. */
void resolver_ask(struct resolver *resolver, const struct name *name, struct resolver_wait *wait);
void resolver_cancel(struct resolver_wait *wait);
