/* A look-up for the guest: policy first, so that a denied name is never asked about; then each address is vetted. */
#pragma once

#include "gateway/dns/resolver.h"

/* The caller owns it, and starts it zeroed. */
struct lookup {
    struct gateway *gateway;
    struct name name;
    uint16_t type;       /* of the records that are wanted; 0 for addresses */
    struct span records; /* for `done`, as in struct records */
    uint16_t port;       /* 0 unless known; a refusal names it */
    bool was_refused;    /* for `done`: the policy, and no failure, left the name without an address */
    /* Records that only `public` allows wait here, while the addresses of `zone` are looked up. */
    struct buf held;
    struct name owner, zone;
    struct resolver_wait wait;
    struct event *deadline;
    /* The addresses are pinned by then. May free the lookup. */
    void (*done)(void *context, enum dns_code code, const struct address *addresses, size_t count);
    void *context;
};

/* With `gateway`, `name`, `done` and `context` set. Calls `done` once, perhaps before it returns, unless cancelled. */
void lookup_start(struct lookup *lookup);
void lookup_cancel(struct lookup *lookup);
