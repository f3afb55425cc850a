/* Resolves names as the host does: its hosts file, search list and servers. It knows nothing of policy. */
#pragma once

#include "gateway/dns/wire.h"
#include "gateway/gateway.h"

#define RESOLVER_MAX_ADDRESSES 16

struct resolution {
    enum {
        RESOLVED,
        RESOLVED_NO_SUCH_NAME,
        RESOLVED_NO_ANSWER,
        RESOLVED_UNREADABLE,
        RESOLVED_BUSY
    } status;
    struct address addresses[RESOLVER_MAX_ADDRESSES];
    size_t count;
    struct span records; /* as in struct records; perhaps none */
    struct name name;    /* as in struct records */
};

/* The caller owns the struct, and zeroes all but `done`, `context` and `skips_search_list`. */
struct resolver_wait {
    void (*done)(void *context, const struct resolution *resolution);
    void *context;
    bool skips_search_list;
    LIST_ENTRY(resolver_wait) entry;
    bool is_waiting;
};

/* Opens the host's files, so it must be called before the gateway is confined. */
int resolver_new(struct event_base *base, struct resolver **out, struct error *error);
/* A `type` of 0 asks for addresses. Calls `done` once, perhaps before returning, unless the wait is cancelled. */
void resolver_ask(struct resolver *resolver, const struct name *name, uint16_t type, struct resolver_wait *wait);
void resolver_cancel(struct resolver_wait *wait);
/* The keeper's answer for one of the host's files. Takes over `fd`, which may be -1. */
void resolver_take_file(struct resolver *resolver, enum gateway_file which, int fd);
