/*
 * SCRAM-SHA-256 (RFC 5802 and 7677) as Postgres uses it, in both roles and with no I/O. `binding` is the hash of the
 * server's certificate (tls-server-end-point), or empty if there is none. Readers return a fault, or NULL.
 */
#pragma once

#include "credential/postgres/salted_key.h"

#define SCRAM_PLAIN "SCRAM-SHA-256"
#define SCRAM_BOUND "SCRAM-SHA-256-PLUS"
/* PostgreSQL's default is 4096. */
#define SCRAM_MAX_ITERATIONS 1000000

/* One exchange. Zero it first. */
struct scram {
    struct buf channel; /* what "c=" stands for */
    struct buf nonce;
    struct buf transcript; /* what both sides sign */
    struct buf salt;
    uint32_t iterations;
    uint8_t awaited[SALTED_KEY_BYTES]; /* a server's: the client's proof; a client's: the server's signature */
};

#define AUTO_SCRAM AUTO(scram_free)

void scram_free(struct scram *scram);

/* As the client. With a `binding` but without `is_bound`, it says that the server offered none. */
void scram_write_hello(struct scram *scram, struct span nonce, struct span binding, bool is_bound, struct buf *out);
/* Sets `salt` and `iterations`, for the key. */
const char *scram_read_challenge(struct scram *scram, struct span message);
void scram_write_proof(struct scram *scram, const uint8_t key[SALTED_KEY_BYTES], struct buf *out);
bool scram_is_signed(const struct scram *scram, struct span message);

/* As the server, which has offered SCRAM_BOUND if it has a `binding`. */
const char *scram_read_hello(struct scram *scram, struct span mechanism, struct span message, struct span binding);
void scram_write_challenge(struct scram *scram, struct span nonce, struct span salt, uint32_t iterations,
                           struct buf *out);
const char *scram_read_proof(struct scram *scram, struct span message);
/* Whether the client's proof was made with that key. If so, `out` gets the server's signature. */
bool scram_is_proved(const struct scram *scram, const uint8_t key[SALTED_KEY_BYTES], struct buf *out);
