/* Builds netlink requests. Written here, since the static agent needs them and Debian has no static libmnl. */
#pragma once

#include "base/buf.h"

#include <linux/netlink.h>

#define NETLINK_MAX_NESTS 8

/* Several messages, sent in one go. A zeroed batch is empty. */
struct netlink_batch {
    struct buf bytes;
    size_t message_at;
    size_t nests[NETLINK_MAX_NESTS], nest_count; /* the offset of each nested attribute that is still open */
};

void netlink_batch_free(struct netlink_batch *batch);

/* Starts a message with its family's fixed header. */
void netlink_begin(struct netlink_batch *batch, uint16_t type, uint16_t flags, struct span header);
void netlink_put(struct netlink_batch *batch, uint16_t type, struct span value);
void netlink_put_string(struct netlink_batch *batch, uint16_t type, const char *value);
void netlink_put_be32(struct netlink_batch *batch, uint16_t type, uint32_t value);
/* Opens a nested attribute, which holds every attribute added until netlink_end_nest(). */
void netlink_nest(struct netlink_batch *batch, uint16_t type);
void netlink_end_nest(struct netlink_batch *batch);

/* Sends the batch and returns the kernel's first error. `reply`, if given, gets the body of its first answer. */
int netlink_exchange(int fd, const struct netlink_batch *batch, struct buf *reply);
/* The value of an attribute; empty if there is none. */
struct span netlink_find(struct span attributes, uint16_t type);
