/* The one table of address classes, for every backend. IPv4 ranges stand in it with their IPv6 embeddings. */
#pragma once

#include "policy/address.h"

enum address_class {
    CLASS_PUBLIC,
    CLASS_PRIVATE,   /* opened by an address rule or --allow-private */
    CLASS_PROTECTED, /* opened by nothing */
};

struct networks {
    struct network *items; /* no two alike */
    size_t count;
};

struct ranges {
    struct networks protected;
    struct networks private;
    struct networks own; /* the host's addresses, which are private too */
};

/* The functions that allocate return 0 or -ENOMEM. */
int networks_add(struct networks *list, const struct network *network);
void networks_free(struct networks *list);

int ranges_init(struct ranges *ranges, bool with_cluster_defaults);
void ranges_free(struct ranges *ranges);
/* `range`, if given, is pointed at the entry that decided, or at NULL. */
enum address_class ranges_classify(const struct ranges *ranges, const struct address *address,
                                   const struct network **range);
/* If protected ranges cover all of `network`, alone or together, returns one of the ranges; otherwise NULL. */
const struct network *ranges_covering(const struct ranges *ranges, const struct network *network);
