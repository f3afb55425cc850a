/*
 * SCRAM's salted key, which is PBKDF2 of a password. A server chooses how long that takes, so it is made in slices,
 * between which the gateway serves others, and is kept for later logins.
 */
#pragma once

#include "base/buf.h"

#include <openssl/types.h>

#define SALTED_KEY_BYTES 32
#define SALTED_KEY_SLICE_ITERATIONS 256

struct salting {
    uint8_t key[SALTED_KEY_BYTES]; /* once salting_advance() has returned 1 */

    struct buf password;
    EVP_MAC_CTX *mac;
    uint8_t id[SALTED_KEY_BYTES], block[SALTED_KEY_BYTES];
    uint32_t iterations_left;
};

#define AUTO_SALTING AUTO(salting_free)

/* Fills a zeroed `salting`. `iterations` is at least 1. Returns 0 or -ENOMEM. */
int salting_begin(struct salting *salting, struct span password, struct span salt, uint32_t iterations);
/* Does one slice. Returns 1 once the key is there, 0 to be called again, or -ENOMEM. */
int salting_advance(struct salting *salting);
/* Leaves it zeroed. */
void salting_free(struct salting *salting);
/* Wipes the keys that are kept, each of which is as good as its password at one server. */
void salted_keys_forget(void);
