/* Verifies the signatures of host keys and of their authorities. */
#pragma once

#include "credential/ssh/key.h"

#define SSH_RSA_MIN_BITS 1024
#define SSH_RSA_MAX_BITS 16384

/* As in today's ssh, RSA with SHA-1 is refused. False also without memory. */
bool ssh_signature_verify(const struct ssh_key *key, struct span signature, struct span data);

struct ssh_fingerprint {
    char text[64];
};

/* As `ssh-add -l` shows it. Empty without memory. */
struct ssh_fingerprint ssh_fingerprint_of(struct span blob);
