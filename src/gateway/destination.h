/* Where a guest is going: the address and port that it dialled, and the host name that belongs to them. */
#pragma once

#include "gateway/gateway.h"

struct destination {
    struct endpoint at;
    bool is_synthetic; /* the address only stands for the name */
    bool to_host;
    bool udp;
    struct name name;     /* may be empty */
    bool name_is_claimed; /* the guest gave the name, which is not pinned to the address */
};

/* A guest can dial port 0, which in a query means that the port is not known yet. */
#define REASON_PORT_0 "it is to port 0, which no rule opens"

/* The returned query points into `destination`. */
struct query destination_query(const struct destination *destination);
struct decision destination_decide(struct gateway *gateway, const struct destination *destination);
/* Names the dialled address after the first of its pinned names that the policy allows, or else after the newest. */
void destination_resolve(struct gateway *gateway, const struct endpoint *dialled, bool udp, struct destination *out);
struct destination destination_of_host(uint16_t port, bool udp);
/* Sets the name that the guest gave in TLS or HTTP (empty for none), and notes if it is pinned to the address. */
void destination_claim(struct gateway *gateway, struct destination *destination, const struct name *name);
/* Adds the host to name to a proxy or to check a certificate for: the name if it is pinned, else the address. */
void destination_add_host(const struct destination *destination, struct buf *out);
