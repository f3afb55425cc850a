/* A value that must not be seen: locked in memory, left out of core dumps and of forks, and wiped when freed. */
#pragma once

#include "base/wire.h"

#define SECRET_MAX_BYTES (64 * KIB)

struct secret;

/* Copies `bytes`. Returns 0, -ENOMEM, or -EAGAIN where the limit on locked memory is in the way. */
int secret_new(struct span bytes, struct secret **out);
void secret_free(struct secret *secret);
size_t secret_len(const struct secret *secret);

/* The one way to the bytes, named so that every use can be found and reviewed. Valid until secret_free(). */
struct span secret_expose(const struct secret *secret);

/* For messages on private descriptors. A NULL secret crosses as NULL. */
void secret_put(struct buf *out, const struct secret *secret);
struct secret *secret_get(struct reader *reader);

/* Bytes from the kernel's generator. */
int random_fill(void *out, size_t len);
