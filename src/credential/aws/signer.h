/* Proves that the guest signed a request with a placeholder, and signs what the gateway has made of it with the key. */
#pragma once

#include "credential/aws/claim.h"
#include "credential/aws/keys.h"

/*
 * No real signature is dated, or given an expiry, further ahead than this, whatever the guest chose, in case a server's
 * log or a later reply has it. It is the skew of clocks that AWS itself allows.
 */
#define LIMIT_AWS_SIGNATURE_SECONDS 900

/* How a request was found to be signed. The real signature is made in the same way, so it fails only if that would. */
struct aws_proof {
    struct buf placeholder; /* of the key; empty while nothing is proved */
    struct buf payload;     /* as for sigv4_add_text() */
    unsigned style;
};

void aws_proof_free(struct aws_proof *proof);

/* Tries each key in each style on the head as the guest wrote it. Without memory, sets the call's `scratch.failed`. */
bool aws_verify(struct hook_call *call, const struct http_head *written, const struct aws_claim *claim,
                struct span payload, struct aws_proof *out);
/*
 * Puts the key's id, token and signature into the call's head, and has the reply scrubbed of that signature, which
 * `signature` gets too. `claim` is brought up to date, except for the guest's signature.
 */
void aws_sign(struct hook_call *call, const struct aws_key *key, struct aws_claim *claim, const struct aws_proof *proof,
              struct buf *signature);
