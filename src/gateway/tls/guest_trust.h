/* What the guest is to trust, in the form of each kind of client. */
#pragma once

#include "store/ca_roots.h"

/* Writes the body of GATEWAY_TRUST, for the host's roots and the sandbox's CA, which is in DER. */
int guest_trust_write(const struct roots *roots, struct span ca, struct buf *out);

/*
 * Writes certificates as the database in which NSS, and so Chromium, looks for trusted roots: an SQLite file with one
 * table of PKCS #11 objects. Loading SQLite or NSS would take longer than a sandbox's whole start, so the few pages
 * are written here. The file is only ever read.
 * A certificate that is malformed, or larger than a page, is left out.
 */
void nss_store_write(struct span pem, struct buf *out);
