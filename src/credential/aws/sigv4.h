/* The arithmetic of Signature Version 4. A failure of any kind sticks to the buffer that was to be written. */
#pragma once

#include "credential/aws/claim.h"

#define SIGV4_HEX_BYTES 64
#define SIGV4_UNSIGNED_PAYLOAD "UNSIGNED-PAYLOAD"

/* What a secret key becomes for one scope. */
struct sigv4_key {
    uint8_t bytes[32];
    bool failed;
};

void sigv4_key_derive(struct sigv4_key *key, struct span secret, const struct aws_claim *claim);
void sigv4_key_wipe(struct sigv4_key *key);

/* Both add SIGV4_HEX_BYTES digits. */
void sigv4_add_hash(struct buf *out, struct span bytes);
void sigv4_add_signature(struct buf *out, const struct sigv4_key *key, const struct buf *text);

/*
 * Services and clients differ on how a path and a query are made canonical. Each way is a style, numbered from 0 with
 * the likeliest first.
 */
unsigned sigv4_count_styles(const struct aws_claim *claim);
/* Adds the text to sign. `payload` is the body's hash, or the word that stands for it. */
void sigv4_add_text(struct buf *out, const struct http_head *head, const struct aws_claim *claim, unsigned style,
                    struct span payload);
