/* A look-up for the guest. Policy comes first, so a denied name never reaches DNS; then each address is vetted. */
#pragma once

#include "gateway/dns/resolver.h"

/* The caller owns the struct, and starts it zeroed. */
struct lookup {
    struct gateway *gateway;
    struct name name;
    uint16_t type;       /* of the records that are wanted; 0 for addresses */
    struct span records; /* for `done`, as in struct records */
    uint16_t port;       /* 0 unless known; used only in the text of a refusal */
    bool was_refused;    /* for `done`: the policy, and no failure, left the name without an address */
    /* Records that only `public` allows wait here, while the addresses of `zone` are looked up. */
    struct buf held;
    struct name owner, zone;
    struct resolver_wait wait;
    struct event *deadline;
    /* Called once the addresses are pinned. May free the lookup. */
    void (*done)(void *context, enum dns_code code, const struct address *addresses, size_t count);
    void *context;
};

/* Set `gateway`, `name`, `done` and `context` first. Calls `done` once, perhaps at once, unless cancelled. */
void lookup_start(struct lookup *lookup);
void lookup_cancel(struct lookup *lookup);
