/* What the guest is to trust, in the form of each kind of client. */
#pragma once

#include "store/ca_roots.h"

/* Writes the body of GATEWAY_TRUST, for the host's roots and the sandbox's CA, which is in DER. */
int guest_trust_write(const struct roots *roots, struct span ca, struct buf *out);
